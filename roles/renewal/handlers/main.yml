- name: Restart the renewal timer
  systemd:
    name: provision-renewal.timer
    state: restarted
    enabled: true
    daemon_reload: true
  when: renewal.enabled

- name: Forget the renewal job
  shell: systemctl daemon-reload && { systemctl reset-failed provision-renewal.service || true; }
