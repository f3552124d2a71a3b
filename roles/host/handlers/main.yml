- name: Reload NetworkManager
  shell: if systemctl --quiet is-active NetworkManager; then systemctl reload NetworkManager; fi

- name: Reload systemd
  command: systemctl daemon-reload
