# shellcheck shell=bash
# The disk for comparisons with Ansible: the blank one with Python, and a package repository on it.

# build_roomy_disk DIR [PACKAGE,...]
build_roomy_disk() {
  local root=$1 deb
  local installed=python3,python3-apt,acl,ca-certificates,cron,tzdata,unzip${2:+,$2}
  local offered='hello tree rsync chrony fail2ban ntpsec unattended-upgrades logrotate nginx-light'
  mkdir -p "$root.packages/partial"
  # One at a time, since some exclude each other.
  build_blank_disk "$root" "$installed" --customize-hook="for package in $offered; do
    APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get -qq install --download-only \
      -o Dir::Cache::archives=$root.packages \$package || exit; done"
  mkdir "$root/srv/packages"
  for deb in "$root.packages"/*.deb; do
    # apt would read the % of an escaped epoch as an escape of its own.
    local name=${deb##*/}
    name=${name//%/_}
    mv "$deb" "$root/srv/packages/$name"
    deb=$root/srv/packages/$name
    dpkg-deb --field "$deb"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$deb")" "$(sha256sum <"$deb" | cut -c1-64)"
  done >"$root/srv/packages/Packages"
  rm -r "$root.packages"
  rm -f "$root"/etc/apt/sources.list.d/*
  echo 'deb [trusted=yes] file:/srv/packages ./' >"$root/etc/apt/sources.list"
  echo 'APT::Install-Recommends "false";' >"$root/etc/apt/apt.conf.d/99lab"
  chroot "$root" apt-get -qq update
}
