- name: Restart containerd
  systemd:
    name: "{{ cri.unit }}"
    state: restarted
    daemon_reload: true
