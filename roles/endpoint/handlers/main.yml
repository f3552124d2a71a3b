- name: Restart the kubelet
  systemd:
    name: kubelet
    state: restarted
