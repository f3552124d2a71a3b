# shellcheck shell=sh disable=SC2154
# What goes from a host that stays a node. Its keys go as misplaced ones, once its new role is recorded.
pki=/etc/kubernetes/pki
state=/var/lib/provision

give_up_control_plane() {
  for name in apiserver apiserver-kubelet-client apiserver-etcd-client front-proxy-client front-proxy-ca ca-signer; do
    remove "$pki/$name.crt"
  done
  remove $pki/sa.pub /usr/local/libexec/provision/retire-static-pod
  erase /etc/kubernetes/provision
  erase $state/previous/control_plane
  erase $state/owed/control_plane
  for path in /usr/local/bin/kubectl /usr/local/bin/helm /usr/local/bin/kubectl-krew; do
    ! staged $path || withdraw $path
  done
  remove_marked /etc/profile.d/provision.sh
  remove /usr/local/libexec/provision/completion
}

give_up_etcd() {
  await_moves
  remove_etcd
  remove $pki/etcd/server.crt $pki/etcd/peer.crt $pki/etcd/healthcheck-client.crt $state/etcd-trust
  erase $state/snapshots
  erase $state/previous/etcd
  erase $state/owed/etcd
  remove_marked /etc/systemd/system/etcd.service
  [ "$mode" = check ] || systemctl daemon-reload || exit
  [ "$mode" = check ] || systemctl reset-failed 'etcd.servic[e]' >&2
  for path in /usr/local/bin/etcd /usr/local/bin/etcdctl /usr/local/bin/etcdutl /opt/provision/etcd/etcdctl; do
    if staged $path || exists "$displaced$path"; then withdraw $path; fi
  done
  prune /etc/etcd /opt/provision/etcd
}

become_worker() {
  erase $state/replaced
  remove $pki/etcd/ca.crt $state/renewal-failed $state/roster.json
}
