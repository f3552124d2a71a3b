- name: Reload NetworkManager
  command: systemctl try-reload-or-restart NetworkManager.service

- name: Reload systemd
  command: systemctl daemon-reload
