#!/bin/sh
# Managed by provision.
# Answers one request of a registry's client from the store, since CRI-O takes images in no other way.
store=/opt/provision/images

# reply STATUS TYPE SIZE
reply() { printf 'HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %s\r\nConnection: close\r\n\r\n' "$@"; }
empty() { reply "$1" text/plain 0 && exit; }

# A repository's path cannot hold the colon of a port, so every colon is compared as `_`.
tagged() {
  tr : _ <"$store/index" | while read -r name digest; do
    [ "$name" != "$1" ] || echo "${digest#*_}"
  done
}

# The client tries TLS first, and that has no end of line to wait for.
[ "$(dd bs=1 count=4 status=none | tr -d '\0')" = 'GET ' ] || exit 0
read -r path _ || exit 0
while read -r header && [ "${#header}" -gt 1 ]; do :; done

within=${path#/v2/} reference=${path##*/}
case $path in
  /v2/) empty '200 OK' ;;
  /v2/*/manifests/sha256:* | /v2/*/blobs/sha256:*) sum=${reference#*:} ;;
  /v2/*/manifests/*) sum=$(tagged "${within%/manifests/*}_$reference") ;;
  *) sum='' ;;
esac
case $sum in '' | *[!0-9a-f]*) empty '404 Not Found' ;; esac
blob=$store/blobs/$sum
[ -f "$blob" ] || empty '404 Not Found'

type=application/octet-stream
case $path in */manifests/"$reference")
  for type in docker.distribution.manifest.list.v2 oci.image.index.v1 docker.distribution.manifest.v2 oci.image.manifest.v1; do
    type=application/vnd.$type+json
    ! grep -qF "\"$type\"" "$blob" || break
  done
  # An index need not state its type, and then those of its manifests have matched.
  case $type in *.manifest.v[12]+json) ! grep -Eq '"manifests" *:' "$blob" || type=application/vnd.oci.image.index.v1+json ;; esac
  ;;
esac
reply '200 OK' "$type" "$(stat -c %s "$blob")"
exec cat "$blob"
