- name: Restart containerd
  systemd:
    name: containerd
    state: restarted
