# shellcheck shell=bash
# What the lab's scripts share: messages, checks for tools, and the cache.

set -euo pipefail
shopt -s inherit_errexit nullglob
export LC_ALL=C PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
umask 022

LAB_SCRIPTS=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
LAB_HOME=$(readlink -m "${LAB_HOME:-/var/tmp/provision-lab}")
CACHE=$LAB_HOME/cache
export LAB_HOME LAB_SCRIPTS

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $1"
  [ $# -lt 2 ] || say "  help: $2"
  exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

bad_usage() {
  say "error: $1"
  usage >&2
  exit 2
}

# need PROGRAM:DEBIAN_PACKAGE...: names everything that is missing at once.
need() {
  local pair packages=()
  for pair; do
    command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
  done
  [ ${#packages[@]} -eq 0 ] ||
    die "some programs are missing" "sudo apt-get install ${packages[*]}"
}

need_micromamba() {
  command -v micromamba >/dev/null ||
    die "micromamba is missing: it fetches Kubernetes from conda-forge" \
      "install the program micromamba as /usr/local/bin/micromamba; see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
}

# Root runs what is in this folder, and by default it lies where anyone can create it.
need_home() {
  [ "$EUID" -eq 0 ] || die "the lab needs root" "run it with sudo"
  [[ $LAB_HOME =~ ^(/[A-Za-z0-9._+-]+)+$ ]] ||
    die "LAB_HOME cannot be '$LAB_HOME', since it goes into mount options" \
      "use a path of letters, digits and . _ + -"
  mkdir -p "$LAB_HOME"
  [ -O "$LAB_HOME" ] || die "$LAB_HOME belongs to another user" "set LAB_HOME to a new folder"
  mkdir -p "$CACHE"
}

# cached DIR BUILDER ARGS...: unless DIR exists, runs `BUILDER NEW_DIR ARGS...` and renames the
# result. Others wait on the lock, and a killed build leaves nothing that looks finished.
cached() {
  local dir=$1 builder=$2
  shift 2
  [ ! -d "$dir" ] || return 0
  mkdir -p "$(dirname "$dir")"
  (
    flock 8
    [ ! -d "$dir" ] || exit 0
    rm -rf --one-file-system "$dir.part"
    mkdir "$dir.part"
    "$builder" "$dir.part" "$@"
    mv -T "$dir.part" "$dir"
  ) 8>"$dir.lock"
}

# A short name for the text on standard input, so that a changed recipe gets a new cache entry.
fingerprint() { sha256sum | cut -c1-12; }

# Debian 12 got them in an update.
has_debian_13_keys() { compgen -G '/usr/share/keyrings/debian-archive-trixie-automatic.*' >/dev/null; }

# bootstrap DIR SUITE VARIANT PACKAGE,... [MMDEBSTRAP_OPTION...]
bootstrap() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg
  need mmdebstrap:mmdebstrap unshare:util-linux
  has_debian_13_keys ||
    die "this machine lacks the keys that sign Debian 13 and testing" \
      "sudo apt-get update && sudo apt-get install debian-archive-keyring"
  say "Fetching from Debian $2: $4"
  # A mirror of testing may be past its date; its signature is checked all the same.
  # In a mount namespace of its own, a killed build leaves no mounts behind.
  unshare --mount mmdebstrap --quiet --variant="$3" --include="$4" --keyring="$keyring" \
    --aptopt='Acquire::Check-Valid-Until "false"' --aptopt='Acquire::Retries "3"' \
    --dpkgopt=force-unsafe-io "${@:5}" "$2" "$1" </dev/null >&2
  rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap" "$1/etc/dpkg/dpkg.cfg.d/99mmdebstrap"
}

fetch_conda() {
  local settings=${CONDARC:-${HOME:-/root}/.condarc}
  need_micromamba
  say "Fetching from conda-forge: ${*:2}"
  # It writes to HOME, so it gets one of its own, and the user's settings by name.
  if [ -f "$settings" ]; then export CONDARC=$settings; fi
  HOME=$CACHE/mamba MAMBA_ROOT_PREFIX=$CACHE/mamba \
    micromamba create --yes --no-deps --override-channels --channel conda-forge \
    --prefix "$1/env" "${@:2}" &>"$1/log" && return
  grep -vE '^(trace|debug|info) ' "$1/log" | tail -n 15 >&2
  die "cannot fetch ${*:2}" "see what there is with: micromamba search -c conda-forge ${2%=*}"
}

# conda NAME PACKAGE=VERSION...: prints the folder that holds their programs.
conda() {
  cached "$CACHE/conda/$1" fetch_conda "${@:2}"
  echo "$CACHE/conda/$1/env/bin"
}
