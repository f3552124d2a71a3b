# shellcheck shell=bash
# Hosts in namespaces, on the machine's kernel. Sourced by `hosts`, like vm.sh.
# shellcheck disable=SC2154 # `hosts` sets lab and operator
# shellcheck source=tests/lab/lib/roomy-disk.sh
. "$LAB_SCRIPTS/lib/roomy-disk.sh"
# shellcheck source=tests/lab/lib/equipped-disk.sh
. "$LAB_SCRIPTS/lib/equipped-disk.sh"
# shellcheck source=tests/lab/lib/docker-disk.sh
. "$LAB_SCRIPTS/lib/docker-disk.sh"
# shellcheck source=tests/lab/lib/curl-disk.sh
. "$LAB_SCRIPTS/lib/curl-disk.sh"
# shellcheck source=tests/lab/lib/uutils-disk.sh
. "$LAB_SCRIPTS/lib/uutils-disk.sh"

case $LAB_DISK in
  blank) DISK=$CACHE/disk-$(fingerprint <"$LAB_SCRIPTS/lib/disk.sh") ;;
  roomy | equipped | docker | curl) DISK=$CACHE/disk-$(cat "$LAB_SCRIPTS"/lib/{,"$LAB_DISK"-}disk.sh | fingerprint) ;;
  uutils) DISK=$CACHE/disk-$(cat "$LAB_SCRIPTS"/lib/{,roomy-,uutils-}disk.sh | fingerprint) ;;
  *) die "there is no disk named '$LAB_DISK'" "set LAB_DISK to blank, roomy, equipped, docker, curl or uutils" ;;
esac
# shellcheck disable=SC2034
BOOT_SECONDS=120

image() {
  need_home
  cached "$DISK" "build_${LAB_DISK}_disk"
}

# Prints the outside id of the host's systemd, once that has taken over.
running() {
  local pid
  pid=$(recorded_pid "$lab/node$1/init.pid") && grep -qsx systemd "/proc/$pid/comm" && echo "$pid"
}

# plug I DEVICE BRIDGE
plug() {
  local netns=$operator.node$1 ip=${PREFIX[$3]}.$((10 + $1))
  ip -n "$operator" link add "node$1-$2" master "$3" up type veth peer name "$2" address "$(mac "$ip")" netns "$netns"
  printf '%s\n' "address add $ip/24 dev $2" "link set $2 up" | ip -n "$netns" -batch -
}

start() {
  local dir=$lab/node$1 netns=$operator.node$1 network
  network=$(<"$dir/network")
  ip netns add "$netns"
  set_forwarding "$netns" 0 # a new namespace inherits the machine's setting
  plug "$1" eth0 "$network"
  [ ! -e "$dir/second" ] || plug "$1" eth1 second
  ip -n "$netns" route add default via "${PREFIX[$network]}.1"
  setsid --fork "$LAB_SCRIPTS/lib/boot" power "$dir" "$netns" </dev/null >"$dir/console" 2>&1
}

# Seen from outside, since sshd penalises an address that connects and does not log in.
accepts_logins() {
  local pid
  if pid=$(running "$1"); then
    grep -qs ':0016 00000000:0000 0A' "/proc/$pid/net/tcp" && [ ! -e "/proc/$pid/root/run/nologin" ]
  else
    [ ! -s "$lab/node$1/parent.pid" ] || recorded_pid "$lab/node$1/parent.pid" >/dev/null || boot_failed "$1"
    return 1
  fi
}

on_host() {
  local pid
  pid=$(need_running "$1")
  shift
  "${CONFINED[@]}" nsenter --target "$pid" --mount --uts --ipc --net --pid --cgroup --root --wd \
    "${HOST_ENVIRONMENT[@]}" "$@"
}

attach() { if running "$1" >/dev/null; then plug "$1" eth1 second; fi; }
