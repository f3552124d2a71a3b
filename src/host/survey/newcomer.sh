# shellcheck shell=sh
# Prints one "KEY VALUE" line for each thing that a host brings along before it is a member. Reads only.
# The arguments are the folders that a reset erases.
# shellcheck disable=SC2154 # the caller sets identity
[ ! -e "$identity" ] || exit 0
export LC_ALL=C

has() { command -v "$1" >/dev/null; }
lines() { while IFS= read -r line; do printf '%s %s\n' "$1" "$line"; done; }

# in_effect PATTERN: systemd's rule, by which a file hides those of its name in the later places.
in_effect() {
  seen=
  for place in /etc /run /usr/local/lib /usr/lib /lib; do
    # shellcheck disable=SC2231 # a pattern
    for file in "$place"/$1; do
      [ -e "$file" ] || continue
      case $seen in *":${file#"$place"}:"*) continue ;; esac
      seen=$seen:${file#"$place"}:
      [ ! -f "$file" ] || printf '%s\n' "$file"
    done
  done
}

for unit in containerd crio etcd kubelet; do
  # Also one that is masked.
  for place in /etc /run /usr/local/lib /lib /usr/lib; do
    [ ! -e "$place/systemd/system/$unit.service" ] || echo "unit $unit $place/systemd/system/$unit.service"
  done
  in_effect "systemd/system/$unit.service.d/*.conf" | while IFS= read -r file; do
    grep -ls '^[[:space:]]*ExecStart[[:space:]]*=' "$file"
  done | lines "exec_start $unit"
done

{ in_effect 'sysctl.d/*.conf' && echo /etc/sysctl.conf && echo /etc/ufw/sysctl.conf; } | while IFS= read -r file; do
  sed -n 's/^[[:space:]]*-\{0,1\}\(net[^[:space:]=]*\)[[:space:]]*=[[:space:]]*0[[:space:]]*$/\1/p' "$file" 2>/dev/null |
    while read -r name; do printf 'sysctl_off %s %s\n' "$name" "$file"; done
done

for folder; do
  find "$folder/" -xdev \( -name lost+found -o -path /var/lib/kubelet/seccomp \) -prune -o ! -type d -print 2>/dev/null |
    head -n 1 | lines "data $folder"
done

for file in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do
  [ ! -f "$file" ] || printf 'cni_config %s\n' "${file##*/}"
done
{ ip -o -4 route show && ip -o -6 route show; } 2>/dev/null | grep -Ev ' proto (kernel|233) ' | lines route

existing() { while [ ! -e "${folder:-/}" ]; do folder=${folder%/*}; done; folder=${folder:-/}; }
for data; do
  folder=$data
  existing
  stat -fc '%a %b %S' "$folder/" 2>/dev/null | lines "disk $data"
done
for folder in /opt/provision/bin /opt/cni/bin /usr/local/libexec/provision; do
  existing
  findmnt --noheadings --output OPTIONS,TARGET --target "$folder" 2>/dev/null | tail -n 1 | lines mount
done
for wanted in /opt/provision/bin /opt/cni/bin /usr/local/libexec/provision /usr/local/bin /etc/kubernetes /etc/cni/net.d \
  /etc/sysctl.d /etc/systemd/system /var/lib/provision /var/log/pods "$@"; do
  folder=$wanted
  existing
  [ -w "$folder" ] || echo "read_only $wanted $folder"
done

if has fagenrules && systemctl --quiet is-active fapolicyd; then
  grep -rqs /opt/provision /etc/fapolicyd || echo 'fapolicyd yes'
fi
if has nmcli && systemctl --quiet is-enabled nm-cloud-setup.service 2>/dev/null; then echo 'cloud_setup yes'; fi
if has nft; then
  nft list ruleset 2>/dev/null | lines nft
  if systemctl --quiet is-enabled nftables.service 2>/dev/null; then
    grep -ls '^[[:space:]]*flush[[:space:]]\{1,\}ruleset' /etc/nftables.conf /etc/sysconfig/nftables.conf | lines flushes
  fi
fi

# With no ::1 to use, the API server calls itself by this name, and a pod has only the file to look in.
grep -qs '^0\{31\}1 ' /proc/net/if_inet6 || grep -Eqis '^[^#]*[[:space:]]localhost([[:space:]#]|$)' /etc/hosts ||
  echo 'lacks_localhost yes'

read -r random </proc/sys/kernel/random/uuid
sed -nE 's/^(search|domain)[[:space:]]//p' /etc/resolv.conf 2>/dev/null | tail -n 1 | tr -s ' \t\r' '[\n*]' | {
  while read -r domain; do
    [ -n "${domain%.}" ] || continue
    { ! timeout 2 getent ahosts "$random.${domain%.}." >/dev/null || printf 'wildcard %s\n' "$domain"; } &
  done
  wait
}
exit 0
