# shellcheck shell=sh disable=SC2154
# Finding and installing the operating system's updates. $manager is apt or dnf.

export LC_ALL=C DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l

# Prints "update NAME" and "kept COUNT". With $1, the package lists go there and the host's stay.
find_updates() {
  if [ "$manager" = dnf ]; then
    [ -z "$1" ] || set -- --setopt=cachedir="$1"
    status=0
    found=$(dnf -q -y --refresh ${1:+"$1"} check-update) || status=$?
    [ "$status" != 0 ] || return 0
    [ "$status" = 100 ] || return "$status"
    printf '%s\n' "$found" | sed -n 's/^\([^ :][^ :]*\)\.[a-z][a-z0-9_]*\( .*\)\{0,1\}$/update \1/p'
    return
  fi
  if [ -n "$1" ]; then
    mkdir "$1/partial" || return
    set -- -oDir::State::Lists="$1" -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache= -oDir::Log::Planner=
  else
    set --
  fi
  # Otherwise a repository that does not answer is only a warning.
  apt-get -q "$@" -oAPT::Update::Error-Mode=any update >&2 || return
  found=$(apt-get -qs "$@" upgrade --with-new-pkgs) || return
  # "Conf" alone is a package that an interrupted dpkg has left unconfigured.
  printf '%s\n' "$found" | sed -n 's/^Inst \([^ ]*\).*/update \1/p
s/^Conf \([^ ]*\).*/update \1/p
s/.* and \([0-9]*\) not upgraded.*/kept \1/p'
}

plan_updates() (
  lists=$(mktemp -d /var/cache/provision-updates.XXXXXX) || exit
  trap 'rm -rf "$lists"' EXIT
  trap 'exit 1' HUP INT PIPE TERM
  chmod 755 "$lists" && find_updates "$lists"
)

install_updates() {
  if [ "$manager" = dnf ]; then
    dnf -y upgrade
    return
  fi
  # apt refuses to work until what a killed dpkg began is finished.
  set -- /var/lib/dpkg/updates/[0-9]*
  [ ! -e "$1" ] || dpkg --force-confdef --force-confold --configure -a || return
  apt-get -qy -oDPkg::Lock::Timeout=600 -oDpkg::Options::=--force-confdef \
    -oDpkg::Options::=--force-confold upgrade --with-new-pkgs
}

# Prints "TIME NAME" for each package that only a reboot puts to use.
installed_at() {
  if [ "$manager" = dnf ]; then
    rpm -q --qf '%{INSTALLTIME} %{NAME}\n' kernel kernel-core kernel-rt-core kernel-64k-core kernel-uek-core \
      glibc systemd dbus dbus-broker linux-firmware microcode_ctl | grep '^[0-9]'
    return
  fi
  (cd /var/lib/dpkg/info && stat -c '%Y %n' linux-image-*.list libc6:*.list systemd.list \
    intel-microcode.list amd64-microcode.list 2>/dev/null) | sed 's/\.list$//'
}

# Prints "reboot REASON" if one is needed. No reason outlasts the reboot.
find_reboot() {
  if [ -e /run/reboot-required ]; then
    echo 'reboot /run/reboot-required exists'
    return
  fi
  now=$(date +%s)
  # Field 22 is a process's start, in hundredths of a second. A container has its machine's uptime.
  booted=$((now - ($(cut -d ' ' -f 22 /proc/self/stat) - $(cut -d ' ' -f 22 /proc/1/stat)) / 100))
  installed_at | while read -r time name; do
    if [ "$time" -gt "$booted" ] && [ "$time" -le "$now" ]; then
      echo "reboot $name was installed after its boot"
    fi
  done
}
