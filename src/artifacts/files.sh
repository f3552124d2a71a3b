# shellcheck shell=sh
# Staged files. A record beside each one says what it looked like when its checksum was verified.
# A binary from an archive goes by the archive's checksum, so the record's second line is its own.

stamp() { stat -c "$2 %i %s %.9Y %.9Z" -- "$1"; }

# look_at PATH...: one process for all the files that is_staged will be asked about.
look_at() { stamps=$(stat -c '<%n %i %s %.9Y %.9Z>' -- "$@" 2>/dev/null); }

# is_staged FOLDER NAME SHA256
is_staged() {
  [ -f "$1/$2" ] && [ -x "$1/$2" ] || return 1
  sum='' itself=''
  { read -r sum record && read -r itself; } 2>/dev/null <"$1/.$2.verified"
  if [ "$sum" = "$3" ]; then
    case ${stamps-} in *"<$1/$2 $record>"*) return 0 ;; esac
  else
    itself=''
  fi
  [ "$(sha256sum <"$1/$2")" = "${itself:-$3}  -" ]
}

# begin FOLDER NAME: sets new.
begin() {
  mkdir -p "$1" || exit
  rm -f "$1/.$2.new."* # what a killed run left
  new=$(mktemp "$1/.$2.new.XXXXXX") || exit
  trap 'rm -f "$new"' EXIT
}

# finish FOLDER NAME SHA256 DOWNLOAD_SHA256
finish() {
  chmod 755 "$new" && sync -d "$new" && mv -fT "$new" "$1/$2" || exit
  # A label given later would outdate the record.
  ! command -v restorecon >/dev/null || restorecon -i "$1/$2"
  { stamp "$1/$2" "$4" && echo "$3"; } >"$1/.$2.verified" && sync -d "$1" || exit
}

# receive FOLDER NAME SHA256 SIZE DOWNLOAD_SHA256: takes exactly SIZE bytes from standard input.
receive() {
  begin "$1" "$2"
  dd of="$new" bs=256K count="$4" iflag=count_bytes,fullblock status=none || exit
  found=$(sha256sum <"$new") || exit
  if [ "$found" != "$3  -" ]; then
    echo "$2 arrived with the checksum ${found%% *}, not $3" >&2
    exit 1
  fi
  finish "$1" "$2" "$3" "${5:-$3}"
}

# unpack ARCHIVE FOLDER
unpack() { rm -rf "$2" && mkdir -m 700 "$2" && tar -xzof "$1" -C "$2" || exit; }

# take FOLDER NAME FILE DOWNLOAD_SHA256: copies, so that SELinux labels it by its new folder.
take() {
  if [ -L "$3" ] || [ ! -f "$3" ]; then
    echo "the download holds no $2" >&2
    exit 1
  fi
  begin "$1" "$2"
  cat "$3" >"$new" && found=$(sha256sum <"$new") || exit
  finish "$1" "$2" "${found%% *}" "$4"
}

# unused_files NAME...: the staged files of these names that no link leads to, also none that is
# kept for a rollback, and that no process runs.
unused_files() {
  used=$(find /usr/local/bin/ /opt/cni/bin/ /opt/provision/ /var/lib/provision/previous/ /proc/[0-9]*/exe \
    -maxdepth 4 -lname '/opt/provision/bin/*' -printf '%l\n' 2>/dev/null)
  [ -n "$used" ] || { echo 'no staged file seems to be in use' >&2 && exit 1; }
  for name; do
    for file in /opt/provision/bin/*/"$name"; do
      [ ! -f "$file" ] || printf '%s\n' "$used" | grep -qxF "$file" || echo "$file"
    done
  done
}

# unstage PATH...
unstage() {
  for file; do
    rm -f "${file%/*}/.${file##*/}.verified" "$file" && rmdir --ignore-fail-on-non-empty "${file%/*}" || exit
  done
}
