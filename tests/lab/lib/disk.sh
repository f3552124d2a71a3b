# shellcheck shell=bash
# The blank disk that every host starts from. Editing this file makes a new one.

# build_blank_disk DIR [PACKAGE,... [MMDEBSTRAP_OPTION...]]
build_blank_disk() {
  local root=$1
  bootstrap "$root" trixie minbase \
    systemd,systemd-sysv,dbus,openssh-server,sudo,iproute2,iptables,nftables,conntrack,ipset,kmod,procps,libseccomp2"${2:+,$2}" \
    "${@:3}"
  chroot "$root" useradd --create-home --shell /bin/bash ops
  echo 'ops ALL=(ALL) NOPASSWD:ALL' >"$root/etc/sudoers.d/ops"
  chmod 440 "$root/etc/sudoers.d/ops"
  echo 'nameserver 10.77.0.1' >"$root/etc/resolv.conf"
  # Each host gets an identity of its own.
  rm -f "$root"/etc/ssh/ssh_host_* "$root/etc/machine-id" "$root/var/lib/dbus/machine-id"
  # These would reach for the shared kernel, a console or a package mirror.
  SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl --quiet mask \
    systemd-binfmt.service proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount \
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount \
    sys-fs-fuse-connections.mount dev-hugepages.mount systemd-pstore.service fstrim.timer \
    getty.target console-getty.service apt-daily.timer apt-daily-upgrade.timer
}
