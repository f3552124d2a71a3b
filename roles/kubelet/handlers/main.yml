- name: Restart the kubelet
  systemd:
    name: kubelet
    state: restarted
  when: kubelet.has_credentials
