# shellcheck shell=sh disable=SC2154
# What was added to the operating system: firewall rules, the proxy, labels and drop-ins.

# Our rules have the comment "provision", which ufw records in hexadecimal.
remove_ufw_rules() {
  has ufw || return 0
  rules=$(grep -hs '^### tuple ### .* comment=70726f766973696f6e$' /etc/ufw/user.rules /etc/ufw/user6.rules)
  printf '%s\n' "$rules" | while read -r _ _ _ action protocol ports to _ from _; do
    [ -n "$action" ] || continue
    set -- delete allow from "$from" to "$to"
    [ "$action" = allow ] || set -- route "$@"
    [ "$ports" = any ] || set -- "$@" port "$ports" proto "$protocol"
    change "ufw $*" ufw "$@" comment provision
  done
}

# The files go first, so the daemon is asked whether it still holds them.
remove_policies() {
  remove_marked /etc/firewalld/policies/provision-host.xml /etc/firewalld/policies/provision-pods.xml \
    /etc/firewalld/zones/provision.xml
  ! has firewall-cmd || ! systemctl --quiet is-active firewalld || ! firewall-cmd --get-policies | grep -qw provision-host ||
    change 'reload firewalld' firewall-cmd --reload
}

remove_proxy() {
  marked /etc/provision/no-proxy.env || return 0
  remove /usr/local/share/ca-certificates/provision-proxy.crt /etc/pki/ca-trust/source/anchors/provision-proxy.crt
  ! has update-ca-certificates || change "update the system's CA certificates" update-ca-certificates --fresh
  ! has update-ca-trust || change "update the system's CA certificates" update-ca-trust
}

# The pods have stopped by now. A profile of the owner's, or in a kernel that others share, stays.
unload_apparmor_profile() {
  profile=/etc/provision/containerd.apparmor name=cri-containerd.apparmor.d
  marked "$profile" && grep -qs "^$name " /sys/kernel/security/apparmor/profiles || return 0
  systemd-detect-virt --container --quiet || grep -qsw "profile $name" /etc/apparmor.d/* ||
    change "unload the AppArmor profile $name" apparmor_parser --remove --skip-cache "$profile"
}

# The service stays, and keeps the clock.
remove_ntp_servers() {
  mark="provision's NTP servers"
  for file in /etc/chrony/chrony.conf /etc/chrony.conf /etc/ntpsec/ntp.conf /etc/ntp.conf /etc/openntpd/ntpd.conf \
    /etc/systemd/timesyncd.conf; do
    grep -qsx "# BEGIN $mark" "$file" || continue
    # Without the end, sed would delete the rest of the file.
    grep -qsx "# END $mark" "$file" || continue
    change "remove our NTP servers from $file" sed -i --follow-symlinks "/^# BEGIN $mark\$/,/^# END $mark\$/d" "$file"
    for unit in chrony chronyd ntpsec ntp ntpd openntpd systemd-timesyncd; do
      [ -z "$(active "$unit.service")" ] || change "restart $unit.service" systemctl restart "$unit.service"
    done
  done
}

remove_from_system() (
  remove_ufw_rules || exit
  remove_policies
  remove_proxy
  remove_ntp_servers
  unload_apparmor_profile
  for folder in containerd provision-containerd crio kubelet provision-; do
    folder=/etc/systemd/system/$folder.service.d
    remove_marked "$folder/provision-proxy.conf" "$folder/~provision.conf" "$folder/00-provision-shim.conf"
    prune "$folder"
  done
  if marked /etc/provision/provision.cil && semodule --list-modules | grep -qw '^provision'; then
    change 'remove the SELinux module provision' semodule --remove provision
  fi
  ban=/etc/systemd/system/swap.d/provision.conf
  if marked "$ban" && [ "$(readlink /etc/systemd/system/swap.target)" = /dev/null ]; then
    remove /etc/systemd/system/swap.target
  fi
  remove_marked "$ban" /etc/NetworkManager/conf.d/provision.conf /etc/systemd/networkd.conf.d/provision.conf \
    /etc/systemd/network/00-provision.network
  prune "${ban%/*}" /etc/systemd/networkd.conf.d
)
