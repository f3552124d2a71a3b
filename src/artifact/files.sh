# shellcheck shell=sh
# Staged files. A record beside each one says what it looked like when its checksum was verified.

stamp() { stat -c "$2 %i %s %.9Y %.9Z" -- "$1"; }

# look_at PATH...: one process for all the files that is_staged will be asked about.
look_at() { stamps=$(stat -c '<%n %i %s %.9Y %.9Z>' -- "$@" 2>/dev/null); }

# is_staged FOLDER NAME SHA256
is_staged() {
  [ -f "$1/$2" ] && [ -x "$1/$2" ] || return 1
  if { read -r sum record <"$1/.$2.verified"; } 2>/dev/null && [ "$sum" = "$3" ]; then
    case ${stamps-} in *"<$1/$2 $record>"*) return 0 ;; esac
  fi
  [ "$(sha256sum <"$1/$2")" = "$3  -" ]
}

# receive FOLDER NAME SHA256 SIZE: takes exactly SIZE bytes from standard input.
receive() {
  mkdir -p "$1" || exit
  rm -f "$1/.$2.new."* # what a killed run left
  new=$(mktemp "$1/.$2.new.XXXXXX") || exit
  trap 'rm -f "$new"' EXIT
  dd of="$new" bs=256K count="$4" iflag=count_bytes,fullblock status=none || exit
  found=$(sha256sum <"$new") || exit
  if [ "$found" != "$3  -" ]; then
    echo "$2 arrived with the checksum ${found%% *}, not $3" >&2
    exit 1
  fi
  chmod 755 "$new" && sync "$new" && mv -fT "$new" "$1/$2" || exit
  stamp "$1/$2" "$3" >"$1/.$2.verified" && sync "$1" || exit
}
