# Running containers take the new rules at once.
- name: Load the AppArmor profile
  command: systemctl start provision-apparmor.service
