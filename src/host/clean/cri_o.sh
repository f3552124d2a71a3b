# shellcheck shell=sh disable=SC2154
# CRI-O, with its pods and images. Podman's storage and settings lie beside these, and stay.

remove_cri_o() {
  [ -z "$(active 'crio-*.scope')$(active kubepods.slice)" ] || change 'stop every pod' stop_containers crio
  stop crio.service
  stop provision-images.socket
  storage=/var/lib/containers/cri-o
  unmount /run/crio /run/containers/cri-o "$storage/overlay" "$storage/overlay-containers"
  # It names each pod's namespaces by a bare UUID.
  for namespace in /run/*ns/????????-????-????-????-????????????; do
    case $namespace in /run/netns/* | /run/ipcns/* | /run/utsns/* | /run/userns/* | /run/pidns/*) ;; *) continue ;; esac
    unmount "$namespace"
    remove "$namespace"
  done
  for family in ip ip6; do
    ! nft list table "$family" crio-hostports >/dev/null 2>&1 ||
      change "remove the nftables table $family crio-hostports" nft delete table "$family" crio-hostports
  done
  [ "$mode" = check ] || rm -f /var/lib/cni/results/provision-* /var/lib/cni/results/cni-loopback-*
  for folder in /run/crio /run/containers/cri-o "$storage" /var/lib/crio /var/log/crio /opt/provision/images; do
    erase "$folder"
  done
  for ca in /etc/containers/certs.d/*/provision-ca.crt; do
    remove "$ca"
    prune "${ca%/*}"
  done
  remove /run/nri/nri.sock /etc/crio/provision-auth.json /etc/crio/provision-policy.json \
    /etc/crio/.provision-new /etc/containers/.provision-new
  remove_marked /etc/containers/registries.conf.d/provision*.conf /etc/crio/crio.conf.d/15-provision-settings.conf \
    /etc/crio/crio.conf.d/20-provision-images.conf /etc/crio/crio.conf.d/10-provision.conf
  prune /etc/crio/crio.conf.d /etc/crio/auth /etc/crio/policies /etc/crio \
    /etc/containers/certs.d /etc/containers/registries.conf.d /etc/containers \
    /run/containers /run/ipcns /run/utsns /run/userns /run/pidns /var/lib/cni/results /var/lib/cni /run/nri
}
