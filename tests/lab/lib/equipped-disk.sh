# shellcheck shell=bash
# The blank disk with what other systems bring: ufw, firewalld, systemd-resolved, NetworkManager,
# AppArmor's parser and dnf, all off.

build_equipped_disk() {
  local root=$1
  # systemd-resolved's package replaces resolv.conf with a link that leads nowhere yet.
  # shellcheck disable=SC2016
  build_blank_disk "$root" ufw,firewalld,systemd-resolved,network-manager,apparmor,dnf,rpm,createrepo-c,ca-certificates \
    --customize-hook='rm -f "$1/etc/resolv.conf"'
  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --quiet disable firewalld systemd-resolved NetworkManager
  # It would load profiles into the shared kernel.
  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --quiet mask apparmor.service
}
