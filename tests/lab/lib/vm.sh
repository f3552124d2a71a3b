# shellcheck shell=bash
# Hosts as QEMU virtual machines, each with its own kernel. Sourced by `hosts`, like namespaces.sh.
# shellcheck disable=SC2154 # `hosts` sets lab and operator
# shellcheck source=tests/lab/lib/vm-disk.sh
. "$LAB_SCRIPTS/lib/vm-disk.sh"

DISK=$CACHE/vm-disk-$(cat "$LAB_SCRIPTS"/lib/{,vm-}disk.sh | fingerprint)
# Debian 13's, whatever the machine runs: its emulator is faster than older ones.
QEMU=$CACHE/debian/trixie-qemu
PREFIX[service]=10.79.0
# shellcheck disable=SC2034
BOOT_SECONDS=300

accelerator() {
  case ${LAB_ACCELERATOR:-} in
    kvm | emulation) echo "$LAB_ACCELERATOR" ;;
    '') if grep -qwE 'vmx|svm' /proc/cpuinfo && [ -c /dev/kvm ]; then echo kvm; else echo emulation; fi ;;
    *) die "there is no accelerator named '$LAB_ACCELERATOR'" "set LAB_ACCELERATOR to kvm or emulation" ;;
  esac
}

image() {
  [ "$LAB_DISK" = blank ] || die "virtual machines have no $LAB_DISK disk" "use LAB_BACKEND=namespaces"
  accelerator >/dev/null
  need_home
  need mkfs.ext4:e2fsprogs debugfs:e2fsprogs mkswap:util-linux
  cached "$QEMU" bootstrap trixie extract qemu-system-x86
  cached "$DISK" build_vm_disk
}

running() { recorded_pid "$lab/node$1/init.pid"; }

card_commands() { echo "ip address add ${PREFIX[$3]}.$((10 + $1))/24 dev $2; ip link set $2 up"; }

network_commands() {
  local network
  network=$(<"$lab/node$1/network")
  echo "modprobe virtio_net"
  card_commands "$1" eth0 "$network"
  echo "ip route add default via ${PREFIX[$network]}.1"
  echo "ip netns add lab; ip link set eth2 netns lab"
  echo "nsenter --net=/run/netns/lab sh -ec '$(card_commands "$1" eth2 service)'"
  [ ! -e "$lab/node$1/second" ] || card_commands "$1" eth1 second
}

make_disk() {
  local dir=$lab/node$1 new=$lab/node$1/disk.part
  rm -rf "$new"
  mkdir -p "$new"/files/etc/{ssh,lab}
  cp --sparse=always --reflink=auto "$lab/blank/disk.img" "$new/"
  install -m 600 /dev/null "$new/swap.img"
  truncate -s 256M "$new/swap.img"
  mkswap --quiet -L swap "$new/swap.img"
  (
    cd "$new/files" || exit
    write_identity "$dir"
    cp -p "$dir/host_key" "$lab/key.pub" etc/lab/
    network_commands "$1" >etc/lab/network
    {
      find . -type f -printf 'write %P /%P\n'
      printf 'set_inode_field /home/ops/.ssh/authorized_keys %s 1000\n' uid gid
    } | debugfs -w -f - ../disk.img >../debugfs.log 2>&1
  )
  mv "$new" "$dir/disk"
}

start() {
  local dir=$lab/node$1 card=0 bridge cards=() processor libraries=$QEMU/usr/lib/x86_64-linux-gnu
  local kernel='root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 rootflags=noinit_itable'
  [ -d "$dir/disk" ] || make_disk "$1"
  for bridge in "$(<"$dir/network")" second service; do
    ip -n "$operator" tuntap add "node$1-eth$card" mode tap
    ip -n "$operator" link set "node$1-eth$card" master "$bridge" up
    cards+=(-netdev "tap,id=eth$card,ifname=node$1-eth$card,script=no,downscript=no"
      -device "virtio-net-pci,netdev=eth$card,mac=$(mac "${PREFIX[$bridge]}.$((10 + $1))"),romfile=")
    card=$((card + 1))
  done
  if [ "$(accelerator)" = kvm ]; then
    processor=(-accel kvm -cpu host)
  else
    processor=(-accel 'tcg,thread=multi' -cpu "${LAB_VM_CPU:-qemu64,+rdrand}")
    kernel+=' mitigations=off init_on_alloc=0 audit=0 cryptomgr.notests tsc=reliable no_timer_check nowatchdog'
  fi
  # A power cut ends QEMU and not the machine, so what the host has written is safe without a sync.
  setsid --fork "$LAB_SCRIPTS/lib/boot" virtual "$dir" "$operator" \
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$QEMU/usr/bin/qemu-system-x86_64" \
    -L "$QEMU/usr/share/qemu" -L "$QEMU/usr/share/seabios" -no-user-config -nodefaults -display none \
    -machine q35,sata=off,smbus=off,smm=off "${processor[@]}" -smp "${LAB_VM_CPUS:-2}" -m "${LAB_VM_MEMORY:-4G}" \
    -uuid "$(sed -E 's/(.{8})(.{4})(.{4})(.{4})/\1-\2-\3-\4-/' "$dir/disk/files/etc/machine-id")" \
    -kernel "$lab/blank/kernel" -initrd "$lab/blank/initrd" -append "$kernel" -serial stdio \
    -drive "file=$dir/disk/disk.img,format=raw,if=virtio,cache=unsafe" \
    -drive "file=$dir/disk/swap.img,format=raw,if=virtio,cache=unsafe" \
    "${cards[@]}" </dev/null >"$dir/console" 2>&1
}

on_host() {
  local i=$1 words
  need_running "$i" >/dev/null
  shift
  words=("${HOST_ENVIRONMENT[@]}" "$@")
  ip netns exec "$operator" ssh -F none -T -i "$lab/key" -o IdentitiesOnly=yes -o BatchMode=yes \
    -o UserKnownHostsFile="$lab/known_hosts" -o HostKeyAlias="node$i" -o KexAlgorithms=curve25519-sha256 \
    -o ConnectTimeout=30 -o ServerAliveInterval=5 -o ServerAliveCountMax=24 \
    "root@${PREFIX[service]}.$((10 + i))" "cd / && exec nsenter --target 1 --net ${words[*]@Q}"
}

accepts_logins() {
  if running "$1" >/dev/null; then
    on_host "$1" true </dev/null 2>/dev/null
  else
    [ ! -s "$lab/node$1/init.pid" ] || boot_failed "$1"
    return 1
  fi
}

attach() {
  card_commands "$1" eth1 second | on_host "$1" sh -ec 'tee -a /etc/lab/network | sh -e; sync'
}
