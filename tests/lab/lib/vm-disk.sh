# shellcheck shell=bash
# A virtual machine's disk and kernel: the blank disk, with what a cloud's image adds to it.

VM_PACKAGES=linux-image-cloud-amd64,tiny-initramfs,udev,apparmor,ca-certificates,curl,ethtool,ipvsadm

# build_vm_disk DIR: writes kernel, initrd and disk.img.
build_vm_disk() {
  local root=$1/root packages kernel
  packages=$CACHE/debian/vm-$({ echo "$VM_PACKAGES" && cat "$LAB_SCRIPTS/lib/disk.sh"; } | fingerprint)
  cached "$packages" build_blank_disk "$VM_PACKAGES"
  cp -a "$packages" "$root"
  kernel=$(ls "$root/usr/lib/modules")
  chroot "$root" mktirfs -m no -M no --include-modules=virtio_blk -o /initrd "$kernel"
  mv "$root/initrd" "$1/initrd"
  cp "$root/boot/vmlinuz-$kernel" "$1/kernel"
  add_vm_services "$root"
  printf '%s\n' '/dev/vda / ext4 defaults 0 0' 'LABEL=swap none swap sw 0 0' >"$root/etc/fstab"
  rm -f "$root"/etc/{hostname,hosts}
  chroot "$root" install -d -m 700 -o ops -g ops /home/ops/.ssh
  mkfs.ext4 -q -d "$root" -E lazy_itable_init=1,lazy_journal_init=1 "$1/disk.img" 20G >/dev/null
  rm -rf --one-file-system "$root"
}

# `hosts exec` enters by a second sshd, on a card in a network namespace of its own. The host shows
# no address for it, and neither a firewall nor a cut cable stops it.
add_vm_services() {
  local units=$1/etc/systemd/system
  mkdir -p "$1/etc/lab" "$units/ssh.service.d"
  cat >"$1/etc/lab/sshd_config" <<'TEXT'
HostKey /etc/lab/host_key
AuthorizedKeysFile /etc/lab/key.pub
AllowUsers root
PerSourcePenalties no
PidFile none
LogLevel ERROR
TEXT
  cat >"$units/lab-network.service" <<'TEXT'
[Unit]
Before=network.target ssh.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -e /etc/lab/network

[Install]
WantedBy=multi-user.target
TEXT
  cat >"$units/lab-exec.service" <<'TEXT'
[Unit]
After=lab-network.service ssh.service systemd-user-sessions.service

[Service]
ExecStart=nsenter --net=/run/netns/lab /usr/sbin/sshd -D -f /etc/lab/sshd_config
KillMode=process
RuntimeDirectory=sshd
RuntimeDirectoryPreserve=yes

[Install]
WantedBy=multi-user.target
TEXT
  printf '%s\n' '[Service]' RuntimeDirectoryPreserve=yes >"$units/ssh.service.d/lab.conf"
  SYSTEMD_LOG_LEVEL=err chroot "$1" systemctl --quiet enable lab-network.service lab-exec.service
  # Slow under emulation. AppArmor stays on in the kernel: the unit only loads desktop programs' profiles.
  SYSTEMD_LOG_LEVEL=err chroot "$1" systemctl --quiet mask apparmor.service ldconfig.service \
    systemd-hwdb-update.service systemd-journal-catalog-update.service dpkg-db-backup.timer \
    ipvsadm.service modprobe@{drm,efi_pstore,configfs,fuse}.service
  rm "$1/usr/lib/systemd/system-generators/systemd-ssh-generator"
}
