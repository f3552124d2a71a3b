#!/bin/sh
# Managed by provision.
# restart: ends kube-vip, which the kubelet starts again with the credentials that are there now.
# release: ends it for good, and takes its address off this host even if it has died holding it.
set -u

# Process 1 of its container.
processes() {
  grep -lsxz PROVISION_POD=kube-vip /proc/[0-9]*/environ | while read -r file; do
    process=${file%/environ}
    ! grep -qs '^NSpid:.*[[:space:]]1$' "$process/status" || echo "${process#/proc/}"
  done
}

# Only those that run now, since the kubelet may start the next meanwhile.
stop() {
  tenths=0
  old=$(processes)
  while [ -n "$old" ]; do
    for process in $old; do
      [ "$tenths" -gt 0 ] || kill -s TERM "$process" 2>/dev/null
      [ "$tenths" -lt 150 ] || kill -s KILL "$process" 2>/dev/null
    done
    tenths=$((tenths + 1))
    [ "$tenths" -lt 300 ] || { echo 'kube-vip does not stop' >&2 && exit 1; }
    sleep 0.1
    old=$(processes | grep -Fx "$old" || true)
  done
}

release() {
  rm -f /etc/kubernetes/manifests/kube-vip.yaml
  while [ -n "$(processes)" ]; do stop; done
  address=$(sed -n 's/^address=//p' /etc/provision/kube-vip.conf 2>/dev/null)
  [ -z "$address" ] || ip -o address show to "$address" | while read -r _ device _ network _; do
    [ "$network" != "$address/32" ] || ip address delete "$network" dev "${device%%@*}" || exit
  done
}

case ${1:-} in
  restart) stop ;;
  release) release ;;
  *) echo "usage: $0 restart|release" >&2 && exit 2 ;;
esac
