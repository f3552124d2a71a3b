- name: Try the backup job's key and bucket
  command: /usr/local/libexec/provision/etcd-backup --try
  when: backup.enabled

- name: Restart the backup timer
  systemd:
    name: provision-etcd-backup.timer
    state: restarted
    enabled: true
    daemon_reload: true
  when: backup.enabled

- name: Forget the backup job
  shell: systemctl daemon-reload && { systemctl reset-failed provision-etcd-backup.service || true; }
