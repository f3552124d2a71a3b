# shellcheck shell=sh disable=SC2154
# Prints named sections. The caller sets $parts, $fact_path and $login_environment.
PATH=$PATH:/usr/sbin:/sbin
exec 2>/dev/null
section() { printf '\n\037%s\n' "$1"; }
show() { [ ! -r "$2" ] || { read -r line <"$2"; printf '%s=%s\n' "$1" "$line"; }; }
has() { command -v "$1" >/dev/null; }

section release
cat /etc/os-release || cat /usr/lib/os-release
section system
printf 'uname=%s\nid=%s\n' "$(uname -snrm)" "$(id)"
printf 'account=%s\n' "$(getent passwd "$(id -u)")"
printf 'fqdn=%s\n' "$(timeout 2 hostname -f)"
date '+local=%Y %m %d %H %M %S %N %s %A %w %W %z %Z'
show kernel_version /proc/sys/kernel/version
show debian /etc/debian_version
show machine_id /etc/machine-id
show fips /proc/sys/crypto/fips_enabled
show cmdline /proc/cmdline
show enforce /sys/fs/selinux/enforce
show init /proc/1/comm
[ ! -d /run/systemd/system ] || echo init=systemd
[ ! -d /sys/kernel/security/apparmor ] || echo apparmor=enabled
for tool in pacman apk zypper yum dnf dnf5 apt; do ! has $tool || echo "packages=$tool"; done
for type in rsa ecdsa ed25519; do show "key_$type" "/etc/ssh/ssh_host_${type}_key.pub"; done
section selinux
[ ! -r /etc/selinux/config ] || cat /etc/selinux/config
section lsb
if has lsb_release; then lsb_release -a; fi
section dns
cat /etc/resolv.conf
section env
(
	eval "$login_environment"
	exec /usr/bin/env -0
)
for file in "$fact_path"/*.fact; do
	[ -f "$file" ] || continue
	section "local ${file##*/}"
	if [ -x "$file" ]; then "$file" </dev/null; else cat "$file"; fi
done

case $parts in *virtual*)
	section virtual
	systemd-detect-virt
	[ ! -e /sys/module/kvm/initstate ] || echo host
esac
case $parts in *network*)
	section addresses
	ip -d -j address
	section route4
	ip -4 -j route get 192.0.2.1
	section route6
	ip -6 -j route get 2001:db8::1
esac
case $parts in *hardware*)
	section cpus
	cat /proc/cpuinfo
	section memory
	cat /proc/meminfo
	section machine
	echo "nproc=$(nproc)"
	show uptime /proc/uptime
	for name in bios_date bios_vendor bios_version board_name board_vendor chassis_vendor \
		product_name product_serial product_uuid product_version sys_vendor; do
		show $name /sys/class/dmi/id/$name
	done
	section disks
	lsblk -bJ -o KNAME,TYPE,SIZE,ROTA,RM,MODEL,VENDOR,LOG-SEC,UUID,PKNAME -l
	section mounts
	while read -r device path type options _; do
		case $device in /* | *:/*) ;; *) continue ;; esac
		# A dead NFS server must not hold up the run.
		sizes=$(timeout 5 stat -f -c '%S %b %a %c %d' "$(printf %b "$path")")
		printf '%s\n' "$device $path $type $options $sizes"
	done </proc/mounts
esac
exit 0
