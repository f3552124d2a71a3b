# shellcheck shell=sh
# Managed by provision.
# The decisions of renew-certificates. They look at nothing but their arguments.

# may_restart OWN OTHER...: each is an API server that is healthy, unhealthy, stopped or unknown.
may_restart() {
  case $1 in stopped | unhealthy) return 0 ;; esac
  shift
  [ $# != 0 ] || return 0
  case " $* " in *' healthy '*) ;; *) return 1 ;; esac
}

# The content of the DER element whose bytes are the arguments, in hexadecimal.
content() {
  case ${2-} in
  81) size=$((0x$3)) && shift 3 ;;
  [0-7]?) size=$((0x$2)) && shift 2 ;;
  *) return 1 ;;
  esac
  echo " $*" | cut -c "1-$((size * 3))"
}

# The content of what follows the object identifier $2 in $1. A second one could hide the real one.
after() {
  rest=${1#*"$2"}
  # shellcheck disable=SC2086
  [ "$rest" != "$1" ] && [ "${rest#*"$2"}" = "$rest" ] && content $rest
}

# asks_only_for REQUEST COMMON_NAME NAME...: whether a certificate request in PEM has this common
# name, and no alternative names but these. All are in hexadecimal, the names as DER elements.
asks_only_for() {
  # One block with no headers, so that the signer reads the same bytes.
  [ "$(printf '%s\n' "$1" | grep -avxE '[A-Za-z0-9+/=]*')" = '-----BEGIN CERTIFICATE REQUEST-----
-----END CERTIFICATE REQUEST-----' ] || return
  der=$(printf '%s\n' "$1" | sed -n '/^-----BEGIN/,/^-----END/{/^-----/!p;}' | base64 -d | od -An -v -tx1 | tr -d '\n')
  [ "$(after "$der" ' 06 03 55 04 03' | tr -d ' ')" = "$2" ] || return
  extension=$(after "$der" ' 06 03 55 1d 11') || return
  # shellcheck disable=SC2086
  names=$(content $extension | tr -d ' ')
  shift 2
  [ -n "$names" ] || return
  while [ -n "$names" ]; do
    before=$names
    for name; do names=${names#"$name"}; done
    [ "$names" != "$before" ] || return
  done
}
