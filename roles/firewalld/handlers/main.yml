# With a fault in any of its files, a reload would close the host to all.
- name: Reload firewalld
  shell: firewall-cmd --check-config && firewall-cmd --reload
