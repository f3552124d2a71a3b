# shellcheck shell=sh
# Staged files. A record beside each one says what it looked like when its checksum was verified.

stamp() { stat -c "$2 %i %s %.9Y %.9Z" -- "$1"; }

# is_staged FOLDER NAME SHA256
is_staged() {
  [ -f "$1/$2" ] && [ -x "$1/$2" ] || return 1
  { read -r record <"$1/.$2.verified"; } 2>/dev/null && [ "$record" = "$(stamp "$1/$2" "$3")" ] && return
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
