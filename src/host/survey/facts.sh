# shellcheck shell=sh
# Prints one "KEY VALUE" line for each fact. Reads only.
# The arguments are the paths whose presence matters; the first is the host's identity.
# shellcheck disable=SC2154 # the caller sets the other paths

line_of() { [ -r "$2" ] && read -r line <"$2" && echo "$1 $line"; }
lines() { while read -r line; do echo "$1 $line"; done; }

date '+time %s'
uname -srm | lines kernel
line_of machine_id /etc/machine-id
line_of product_uuid /sys/class/dmi/id/product_uuid
# shellcheck source=/dev/null
(. /etc/os-release && echo "os $ID ${ID_LIKE:-}" && echo "os_name $PRETTY_NAME" && echo "os_version ${VERSION_ID:-}") 2>/dev/null
systemd-detect-virt --container --quiet 2>/dev/null && echo 'container yes'
nproc | lines cpus
stat -fc 'free %a %S' /var/lib /opt 2>/dev/null

while read -r key value _; do
  case $key in MemTotal:) echo "memory_kib $value" ;; SwapTotal:) echo "swap_kib $value" ;; esac
done </proc/meminfo
while read -r key value; do
  [ "$key" != CapEff: ] || echo "capabilities $value"
done </proc/self/status
while read -r first second; do
  [ "${second:-$first}" != overlay ] || echo 'overlay yes'
done </proc/filesystems

(cd /proc/sys && grep -sH . fs/inotify/max_user_* net/netfilter/nf_conntrack_max) | lines limit
# An owner's limit is not in force until the module is loaded at boot.
grep -hs '^[^#;]*nf_conntrack_max' /etc/sysctl.conf /etc/sysctl.d/*.conf | lines limit

if ! line_of cgroup_v2 /sys/fs/cgroup/cgroup.controllers; then
  for name in cpu cpuset memory pids; do
    [ ! -d "/sys/fs/cgroup/$name" ] || echo "cgroup_v1 $name"
  done
fi

for file in /etc/resolv.conf /run/systemd/resolve/resolv.conf; do
  [ -r "$file" ] || continue
  while read -r key value _ || [ -n "$key" ]; do
    [ "$key" != nameserver ] || echo "nameserver $file $value"
  done <"$file"
done

for program in git ip iptables mount modprobe unshare setsid flock grep sed \
  apt-get dnf nft ipset apparmor_parser curl tar gzip; do
  command -v "$program" >/dev/null && echo "program $program"
done
etcd_data=/var/lib/etcd
for unit in etcd containerd provision-containerd crio; do
  folder=$(data_dir "$unit")
  [ -z "$folder" ] || echo "data_dir $unit $folder"
  [ "$unit" != etcd ] || etcd_data=${folder:-$etcd_data}
  [ ! -e "$(move_record "$unit")" ] || echo "moving $unit"
done
for path in "$@"; do
  case $path in /var/lib/etcd/*) real=$etcd_data${path#/var/lib/etcd} ;; *) real=$path ;; esac
  [ ! -e "$real" ] || echo "present $path"
done

if systemctl --quiet is-active provision-patch 2>/dev/null; then
  echo 'update running'
elif grep -qsvx 0 /run/provision-patch.status; then
  tail -n 3 /var/log/provision-patch.log | grep . | lines update_failed
fi

line_of proxy "$proxy_record"
[ ! -r "$manifest" ] || sed -n 's/^[[:space:]]*- --encryption-provider-config=/encryption /p
s/^[[:space:]]*- --audit-policy-file=/audit /p
s/^[[:space:]]*- --admission-control-config-file=/admission /p' "$manifest"
[ ! -r "$authentication" ] || sed -n 's/^[ -]*path: /anonymous /p' "$authentication"
old=/etc/etcd/etcd.env
[ -r $old ] && read -r line <$old && [ "$line" = '# Managed by provision.' ] && echo "present $old"
for file in "$audit_policy" "$admission"; do
  [ -r "$file" ] && read -r line <"$file" && [ "$line" != "$default_mark" ] && echo "users_file $file"
done
for file in "$registries"/*/hosts.toml "$second_registries"/*/hosts.toml; do
  [ -r "$file" ] && read -r line <"$file" && [ "$line" = '# Managed by provision.' ] && echo "registry $file"
done
for file in "$registries"/*/provision-ca.crt "$second_registries"/*/provision-ca.crt "$cas"/*/provision-ca.crt; do
  [ ! -e "$file" ] || echo "registry $file"
done

ip -o address show scope global 2>/dev/null | while read -r _ device _ network rest; do
  device=${device%%@*}
  case " $rest " in *' secondary '* | *' temporary '*) rank=secondary ;; *) rank=primary ;; esac
  read -r mtu 2>/dev/null <"/sys/class/net/$device/mtu" || mtu=1500
  echo "address $device $network $rank $mtu"
  # The status of `read` means nothing here: see pod_network.sh.
  accepts=0
  read -r accepts 2>/dev/null <"/proc/sys/net/ipv6/conf/$device/accept_ra"
  [ "$accepts" = 0 ] || echo "advertised $device"
done

# A member's ports are taken by its own services, and a busy node has very many sockets.
if [ ! -e "$1" ]; then
  cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | while read -r _ local _ state _; do
    [ "$state" != 0A ] || echo "listening ${local##*:}"
  done
  cat /proc/net/udp /proc/net/udp6 2>/dev/null | while read -r _ local _ state _; do
    [ "$state" != 07 ] || echo "bound ${local##*:}"
  done
fi
