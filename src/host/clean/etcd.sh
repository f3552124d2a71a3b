# shellcheck shell=sh

remove_etcd() {
  ! installed etcd || stop etcd.service
  # A restore puts data there before it installs etcd.
  if installed etcd || [ -n "$(find /opt/provision/bin -name etcdutl 2>/dev/null)" ]; then
    erase /var/lib/etcd
  fi
  remove_moved_data etcd /var/lib/etcd
  [ -L /usr/local/bin/etcdctl ] || remove_marked /usr/local/bin/etcdctl
  remove_marked /etc/etcd/etcd.conf /etc/etcd/etcd.env /etc/etcd/first-start.env
  ! grep -qs '^etcd:.*:Managed by provision:' /etc/passwd || change 'remove the user etcd' userdel etcd
}
