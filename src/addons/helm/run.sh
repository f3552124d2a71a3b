# shellcheck shell=sh
# Runs in a mount namespace of its own. What it receives, and whatever helm caches, is in memory that
# no other process sees and that goes when this ends, however it ends.

mount -n -t tmpfs -o mode=700 provision /tmp && cd /tmp || exit

# receive NAME SIZE: takes exactly SIZE bytes from standard input. Half a file of values may be valid.
receive() {
  dd of="$1" bs=256K count="$2" iflag=count_bytes,fullblock status=none || exit
  [ "$(stat -c %s "$1")" = "$2" ] || { echo "$1 did not arrive whole" >&2; exit 1; }
  chmod 700 "$1"
}

# run HELM ARGUMENT...: with none of the host's proxies, plugins or settings. Its output is kept until
# it has ended, since writing to a lost connection would kill it half way.
run() {
  env -i HOME=/tmp KUBECONFIG=/etc/kubernetes/admin.conf "$@" </dev/null >output 2>errors
  status=$?
  cat output
  cat errors >&2
  [ "$status" = 0 ] || exit "$status"
}
