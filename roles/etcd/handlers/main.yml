- name: Restart etcd
  systemd:
    name: etcd
    state: restarted
