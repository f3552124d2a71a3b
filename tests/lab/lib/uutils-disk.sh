# shellcheck shell=bash
# The roomy disk with uutils and sudo-rs in place of GNU coreutils and sudo, as Ubuntu has them from 25.10.

build_uutils_disk() {
  local root=$1 binary name
  build_roomy_disk "$root" rust-coreutils,sudo-rs
  for binary in "$root"/usr/lib/cargo/bin/coreutils/* "$root"/usr/lib/cargo/bin/sudo; do
    name=${binary##*/}
    # Debian 13's env forks, and a host starts its process 1 through env.
    if [ "$name" != env ] && [ -e "$root/usr/bin/$name" ]; then ln -sf "${binary#"$root"}" "$root/usr/bin/$name"; fi
  done
}
