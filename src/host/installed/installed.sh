# shellcheck shell=sh
# Prints what is linked, each configured image, and any unfinished move. Reads only.
# shellcheck disable=SC2154 # the caller sets manifests and mark
# The readlink of uutils stops at the first file that is no link.
set --
for path in /usr/local/bin/* /opt/provision/containerd/* /opt/provision/etcd/* /opt/cni/bin/*; do [ ! -L "$path" ] || set -- "$@" "$path"; done
[ $# = 0 ] || readlink "$@" | sed 's/^/link /'
set --
for path in /opt/provision/cni/*; do
  copy=/opt/cni/bin/${path##*/}
  [ ! -x "$copy" ] || ! is_copy_of "$path" "$copy" || set -- "$@" "$path"
done
[ $# = 0 ] || readlink "$@" | sed 's/^/copy /'
# Cilium's installer may replace a plugin, and a network of the user's may too.
if grep -qsxE 'plugin=(cilium|none)' /etc/provision/network; then
  for path in /opt/cni/bin/*; do
    [ -L "$path" ] || [ ! -f "$path" ] || is_staged_copy "$path" || echo "replaced ${path##*/}"
  done
fi
(cd "$manifests" 2>/dev/null && exec grep -Hs '^[[:space:]]*image: ' kube-apiserver.yaml kube-controller-manager.yaml kube-scheduler.yaml) |
  while read -r file _ image; do echo "image ${file%.yaml:} $image"; done
# With either of the first two, the third is the host's own.
for settings in /etc/crio/crio.conf.d/10-provision.conf /etc/provision/containerd.toml /etc/containerd/config.toml; do
  [ ! -f "$settings" ] || break
done
grep -hsE '^(sandbox|pause_image)' "$settings" | while read -r _ _ image; do echo "sandbox $image"; done
grep -s '^ *image:' "$manifests/api-balancer.yaml" | while read -r _ image; do echo "balancer $image"; done
[ ! -r "$mark" ] || echo "mark $(cat "$mark")"
