- name: Restart containerd
  systemd:
    name: containerd
    state: restarted
    daemon_reload: true
