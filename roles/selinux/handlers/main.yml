- name: Load the SELinux module
  command: semodule --install /etc/provision/provision.cil
