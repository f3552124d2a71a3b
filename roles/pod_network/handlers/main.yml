- name: Reload NetworkManager
  command: systemctl try-reload-or-restart NetworkManager.service
