# shellcheck shell=sh disable=SC2154
# Our containerd, with its pods and images. Docker's stay, whether it came before us or after.

shims() {
  stat -c %N /proc/[0-9]*/exe 2>/dev/null | grep -e '-> ./opt/provision/bin/.*containerd-shim' | cut -d / -f 3
}

end_shims() {
  for shim in $(shims); do kill -KILL "$shim"; done
  return 0
}

# stop_containerd UNIT STATE DATA
stop_containerd() {
  [ -z "$(active 'cri-containerd-*.scope')$(active kubepods.slice)" ] || change 'stop every pod' stop_containers cri-containerd
  stop "$1"
  [ -z "$(shims)" ] || change "end containerd's shims" end_shims
  unmount "$2" "$3/tmpmounts" /run/netns/cni-*
  [ "$mode" = check ] || rm -f /run/netns/cni-* /var/lib/cni/results/provision-* /var/lib/cni/results/cni-loopback-*
  erase "$2"
  prune /var/lib/cni/results /var/lib/cni
}

# remove_registries FOLDER
remove_registries() {
  for registry in "$1"/*; do
    marked "$registry/hosts.toml" || exists "$registry/provision-ca.crt" || continue
    remove "$registry/provision-ca.crt"
    remove_marked "$registry/hosts.toml"
    prune "$registry"
  done
  prune "$1"
}

is_packaged() { [ -e /usr/lib/systemd/system/containerd.service ] || [ -e /lib/systemd/system/containerd.service ]; }

# Lists the units that hand_over_containerd is to start.
hand_over=/var/lib/provision/hand-over

# A containerd or a Docker that was installed later has been served by ours, whose unit hides the package's.
remove_containerd() {
  if is_packaged || has dockerd; then
    echo "! /var/lib/containerd stays, since the system's own containerd or Docker keeps its data there too"
    docker=$(active 'docker.s[eo]*')
    [ -z "$docker" ] || echo "! Docker runs on the cluster's containerd, so it is restarted, and its containers stop"
    theirs=$(! is_packaged || echo containerd.service; echo "$docker")
    if [ "$mode" = check ]; then
      for unit in $theirs; do echo "start $unit"; done
    elif [ ! -e "$hand_over" ]; then
      echo "$theirs" >"$hand_over.new" && mv "$hand_over.new" "$hand_over" || exit
    fi
    # shellcheck disable=SC2086 # several units
    [ -z "$docker" ] || change 'stop Docker' systemctl stop $docker
    # With `live-restore` they outlast Docker, but cannot outlast their shims.
    [ -z "$(active 'docker-*.scope')" ] || change "stop Docker's containers" systemctl stop 'docker-*.scope'
    stop_containerd containerd.service /run/containerd /var/lib/containerd
  else
    stop_containerd containerd.service /run/containerd /var/lib/containerd
    erase /var/lib/containerd
  fi
  remove /run/nri/nri.sock
  remove_registries /etc/containerd/certs.d
  remove_marked /etc/containerd/config.toml
  prune /etc/containerd/conf.d /etc/containerd /opt/containerd/bin /opt/containerd/lib /opt/containerd /run/nri
}

# Comes once our unit and binaries are gone. The host is clean even if theirs fail to start.
hand_over_containerd() {
  [ "$mode" != check ] && [ -e "$hand_over" ] || return 0
  ! is_packaged || systemctl --quiet enable containerd.service
  while read -r unit; do
    [ -n "$unit" ] || continue
    echo "start $unit"
    systemctl start "$unit" >&2 </dev/null || echo "! $unit does not start: see \`journalctl -u $unit\`"
  done <"$hand_over"
}

remove_second_containerd() {
  data=/var/lib/containers/provision-containerd
  # Every containerd's shims listen in one folder, and a killed one leaves its socket.
  sockets=$(cat /run/provision-containerd/*/k8s.io/*/address /run/provision-containerd/*/k8s.io/*/bootstrap.json 2>/dev/null |
    grep -oE '/run/containerd/s/[0-9a-f]{64}')
  stop_containerd provision-containerd.service /run/provision-containerd "$data"
  # shellcheck disable=SC2086 # several paths
  [ "$mode" = check ] || rm -f $sockets
  erase "$data"
  prune /var/lib/containers /etc/provision/containerd.d
}
