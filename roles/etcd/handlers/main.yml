# The comment tells `reset` that the user is ours to remove.
- name: Create etcd's user
  shell: |
    if getent group etcd >/dev/null; then group='--gid etcd'; else group=--user-group; fi
    getent passwd etcd >/dev/null ||
      useradd --system $group --no-create-home --home-dir /var/lib/etcd --shell /sbin/nologin --comment 'Managed by provision' etcd

- name: Restart etcd
  systemd:
    name: etcd
    state: restarted
