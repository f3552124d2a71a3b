- name: Restart kube-vip
  command: /usr/local/libexec/provision/retire-static-pod kube-vip
  when: vip is not none

- name: Forget kube-vip's units
  systemd:
    daemon_reload: true
