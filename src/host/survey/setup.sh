# shellcheck shell=sh
# Follows facts.sh: how the operating system is set up. Starts no program for a feature that is absent.

has() { command -v "$1" >/dev/null; }

uname -r | lines kernel_release
if [ -e /usr/sbin/update-ca-certificates ] || has update-ca-trust; then echo 'trust_store yes'; fi
line_of apparmor /sys/module/apparmor/parameters/enabled

# The file has no newline.
if [ -r /sys/fs/selinux/enforce ]; then
  echo "selinux $(cat /sys/fs/selinux/enforce)"
  ! grep -qs container_runtime_exec_t /etc/selinux/*/contexts/files/file_contexts || echo 'container_policy yes'
fi
if has dnf && has modprobe; then
  modprobe -qna br_netfilter nft_compat xt_comment xt_conntrack || echo 'lacks_modules yes'
fi

for unit in chrony chronyd ntpsec ntp ntpd openntpd systemd-timesyncd; do
  [ -e "/usr/lib/systemd/system/$unit.service" ] || [ -e "/lib/systemd/system/$unit.service" ] || continue
  # Masked.
  [ ! -c "/etc/systemd/system/$unit.service" ] || continue
  state=installed
  for link in /etc/systemd/system/*.wants/"$unit.service"; do
    [ ! -L "$link" ] || state=enabled
  done
  echo "time_service_$state $unit"
done
grep -lsx "# BEGIN provision's NTP servers" /etc/chrony/chrony.conf /etc/chrony.conf /etc/ntpsec/ntp.conf /etc/ntp.conf \
  /etc/openntpd/ntpd.conf /etc/systemd/timesyncd.conf | lines ntp_servers_in

if has ufw && grep -Eqis '^ENABLED="?yes' /etc/ufw/ufw.conf; then
  echo 'ufw yes'
  grep -hs '^### tuple ### ' /etc/ufw/user.rules /etc/ufw/user6.rules | cut -c 15- | lines ufw_rule
fi
if has firewall-cmd && systemctl --quiet is-active firewalld; then
  echo 'firewalld yes'
  [ ! -d /usr/lib/firewalld/policies ] || echo 'firewalld_policies yes'
  policy=/etc/firewalld/policies/provision-host.xml
  [ ! -e "$policy" ] || echo 'firewalld_opened yes'
  ! grep -qs '"ipv4"><port' "$policy" || echo 'firewalld_public yes'
  ! grep -qs '"ipv4"><destination' /etc/firewalld/policies/provision-pods.xml || echo 'firewalld_exposes_pods yes'
  ! grep -Eqis '^[[:space:]]*StrictForwardPorts[[:space:]]*=[[:space:]]*(yes|true)' /etc/firewalld/firewalld.conf ||
    echo 'firewalld_strict yes'
fi
exit 0
