# shellcheck shell=sh disable=SC2154
# Whatever shows that a thing is ours goes after that thing, so a second run finishes a first.
cd / || exit
has findmnt || { echo 'findmnt is missing: install util-linux' >&2 && exit 1; }
units=/etc/systemd/system
await_moves

for unit in "$units"/provision-*.timer "$units"/provision-*.path "$units"/provision-*.service; do
  ! marked "$unit" || stop "${unit##*/}"
done
stop provision-join.service
stop provision-early-kubelet.service
! installed kubelet || stop kubelet.service

! installed containerd || remove_containerd
[ ! -d /opt/provision/containerd ] || remove_second_containerd
remove_registries /etc/provision/certs.d
! installed crio || remove_cri_o
remove_moved_data containerd /var/lib/containerd
remove_moved_data provision-containerd /var/lib/containers/provision-containerd
remove_moved_data crio /var/lib/containers/cri-o
remove_marked /etc/crictl.yaml

remove_etcd

if installed kubelet; then
  unmount /var/lib/kubelet/pods /var/lib/kubelet/plugins
  erase /var/lib/kubelet seccomp
  erase /var/log/pods
  # Other programs log there too.
  [ -z "$(find /var/log/containers/ -lname '/var/log/pods/*' 2>/dev/null)" ] ||
    change "remove the pods' links in /var/log/containers" find /var/log/containers/ -lname '/var/log/pods/*' -delete
  prune /var/log/containers
  remove_chains
  remove_dns_cache
  remove_enforcer_table
  for family in ip ip6; do
    ! nft list table "$family" kube-proxy >/dev/null 2>&1 ||
      change "remove the nftables table $family kube-proxy" nft delete table "$family" kube-proxy
  done
  if [ -e /sys/class/net/kube-ipvs0 ]; then
    change 'remove the device kube-ipvs0' ip link delete kube-ipvs0
    echo "! kube-proxy's IPVS services stay until the host is rebooted"
  fi
  for set in $(ipset list -name 2>/dev/null | grep -E '^KUBE-(6-)?(LOOP-BACK|CLUSTER-IP|EXTERNAL-IP|LOAD-BALANCER|NODE-PORT|HEALTH-CHECK|IPVS-IPS)'); do
    change "remove the IP set $set" ipset destroy "$set"
  done
  if grep -qs swapoff "$units/kubelet.service" && [ "$(readlink "$units/swap.target")" = /dev/null ]; then
    remove "$units/swap.target"
  fi
  # The kubelet writes this for its graceful shutdown.
  remove /etc/systemd/logind.conf.d/99-kubelet.conf
  prune /etc/systemd/logind.conf.d
  volumes=/usr/libexec/kubernetes/kubelet-plugins/volume
  prune "$volumes/exec" "$volumes" "${volumes%/*}" /usr/libexec/kubernetes
fi

vip=/usr/local/libexec/provision/kube-vip
[ ! -x "$vip" ] || change "remove kube-vip and its address" "$vip" release
for volume in /opt/local-path-provisioner/pvc-*; do
  [ ! -d "$volume" ] || { echo "! the volumes in ${volume%/*} are your data, and stay" && break; }
done

remove_from_system || exit
remove_pod_network || exit
if [ -e /var/lib/provision/multus ]; then
  remove /etc/cni/net.d/00-multus.conf /opt/cni/bin/multus-shim /opt/cni/bin/passthru /var/lib/cni/results/multus-*
  erase /var/lib/cni/multus
  erase /run/multus
  prune /etc/cni/net.d/multus.d /etc/cni/multus/net.d /etc/cni/multus /var/lib/cni/results /var/lib/cni
fi
forwarding=/usr/local/libexec/provision/forwarding
if [ -x "$forwarding" ] && [ -e /etc/provision/forwarding.conf ]; then
  change 'remove our rules from FORWARD' "$forwarding" remove
fi
network=/usr/local/libexec/provision/pod-network
if [ -x "$network" ] && [ -e /etc/provision/pod-network.conf ]; then
  change 'remove the pod network' "$network" remove
fi
remove /etc/cni/net.d/10-provision.conflist /run/provision-network.lock /var/log/provision-join.log \
  /var/log/provision-patch.log /run/provision-patch.status \
  /etc/modules-load.d/provision.conf /etc/sysctl.d/99-zz-provision.conf
remove_marked /etc/provision/* /etc/profile.d/provision.sh
erase /run/provision/addresses
erase /run/provision/join

for name in kube-apiserver kube-controller-manager kube-scheduler api-balancer; do
  remove "/etc/kubernetes/manifests/$name.yaml"
done
for name in admin super-admin controller-manager scheduler kubelet bootstrap-kubelet; do
  remove "/etc/kubernetes/$name.conf"
done
for name in apiserver apiserver-kubelet-client apiserver-etcd-client front-proxy-client front-proxy-ca ca \
  etcd/server etcd/peer etcd/healthcheck-client etcd/ca; do
  remove "/etc/kubernetes/pki/$name.crt" "/etc/kubernetes/pki/$name.key"
done
for name in sa.key sa.pub ca-signer.crt rotation.json secrets-plain.yaml secrets-encrypted.yaml encryption.key; do
  remove "/etc/kubernetes/pki/$name"
done
erase /etc/kubernetes/api-balancer
erase /etc/kubernetes/provision

remove_marked "$units"/provision-* "$units/kubelet.service" "$units/containerd.service" "$units/crio.service" "$units/etcd.service"
if [ "$mode" != check ]; then
  rm -f /var/lib/systemd/timers/stamp-provision-*
  systemctl daemon-reload || exit
  # Patterns, since a plain name of a unit that is gone is an error.
  systemctl reset-failed 'provision-*' 'cri-containerd-*' 'crio-*.scope' 'crio.servic[e]' 'kubelet.servic[e]' \
    'containerd.servic[e]' 'etcd.servic[e]' >&2
fi
for link in /opt/cni/bin/* /usr/local/bin/*; do
  ! staged "$link" || remove "$link"
done
for link in /opt/provision/cni/*; do
  copy=/opt/cni/bin/${link##*/}
  [ "$mode" = check ] || rm -f "/opt/cni/bin/.${link##*/}.provision-new"
  ! is_staged_copy "$copy" || remove "$copy"
done
erase /opt/provision/backup
erase /opt/provision/cni
erase /opt/provision/containerd
erase /opt/provision/etcd
erase /usr/local/libexec/provision
erase /opt/provision/bin
prune /etc/kubernetes/pki/etcd /etc/kubernetes/pki /etc/kubernetes/manifests /etc/kubernetes /etc/etcd \
  /opt/cni/bin /opt/cni /etc/provision /opt/provision /run/provision
# The host's own containerd watches this folder, and exits if it goes.
has containerd || prune /etc/cni/net.d /etc/cni

put_back_displaced || exit
hand_over_containerd
erase /var/lib/provision identity.json
# A power cut must not bring files back on a host that no longer says whose they are.
[ "$mode" = check ] || sync -f /etc /opt /usr/local /var/lib
remove /var/lib/provision/identity.json
prune /var/lib/provision
