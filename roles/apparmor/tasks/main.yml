- name: Create the folder of the AppArmor profile
  file:
    path: /etc/provision
    state: directory

# Not in /etc/apparmor.d, whose profiles are loaded on every kernel.
- name: Install the containers' AppArmor profile
  copy:
    src: containerd.apparmor
    dest: /etc/provision/containerd.apparmor
    mode: "0644"
  notify: Load the AppArmor profile

- name: Install the unit that loads it
  copy:
    src: provision-apparmor.service
    dest: /etc/systemd/system/provision-apparmor.service
    mode: "0644"
  notify: Load the AppArmor profile

- name: Load the AppArmor profile at boot
  systemd:
    name: provision-apparmor.service
    enabled: true
