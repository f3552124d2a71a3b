# shellcheck shell=sh
# One HTTP request by curl. The caller follows redirects, and decides where credentials may go.
# Addresses and headers may hold secrets: they reach curl in files under /run.
# shellcheck disable=SC2154 # the caller sets work

by_curl() {
  [ "$had" -eq 0 ] || echo "range: bytes=$had-" >>"$request/headers"
  sed 's/^/url = /' "$request/url" >"$request/config"
  curl -q --silent --show-error --globoff --proto =http,https --suppress-connect-headers \
    --connect-timeout 15 --speed-limit 1 --speed-time 30 ${cas:+--cacert "$cas"} \
    --config "$request/config" --header "@$request/headers" --dump-header "$request/head" --output "$file.piece"
  code=$?
  [ ! -e "$file.piece" ] || case $(grep '^HTTP/' "$request/head" | tail -n 1 | cut -d ' ' -f 2 | tr -d '\r') in
    200) mv -f "$file.piece" "$file" || exit ;;
    206) cat "$file.piece" >>"$file" || exit ;;
  esac
  rm -f "$file.piece"
  case $code in 51 | 60) code=untrusted ;; 23) code=unwritable ;; 127) code=unequipped ;; esac
}

# get URL HEADERS CAS SHA256: with a checksum, continues the file of that name.
# Prints the outcome, the file's length before and after, and its checksum; the head; "."; any body.
get() {
  mkdir -p "$work/blobs/sha256" && request=$(mktemp -d /run/provision-request.XXXXXX) || exit
  trap 'rm -rf "$request"' EXIT
  file=${4:+$work/blobs/sha256/$4} cas=${3:+$request/cas} code=0
  file=${file:-$request/body}
  printf '%s\n' "$1" >"$request/url" && printf '%s\n' "$2" >"$request/headers" && touch "$request/head" "$file" || exit
  rm -f "$file.piece"
  had=$(stat -c %s "$file")
  # A file of CAs replaces the system's.
  [ -z "$3" ] || {
    cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt 2>/dev/null
    printf '\n%s\n' "$3"
  } >"$cas"
  [ "$(sha256sum <"$file")" = "$4  -" ] || by_curl
  echo "$code $had $(stat -c %s "$file") $(sha256sum <"$file")"
  cat "$request/head"
  printf '\n.\n'
  [ -n "$4" ] || head -c 4194305 "$file"
}
