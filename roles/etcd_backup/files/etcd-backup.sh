#!/bin/sh
# Managed by provision.
# Saves a verified snapshot of etcd in folder $1, and then keeps the newest $2. With recipients it is
# part of an encrypted backup, which also goes to the bucket. `--try` tries the recipients and the bucket.
set -eu
umask 077
export LC_ALL=C PATH="/usr/local/bin:$PATH"
tools=/opt/provision/backup pki=/etc/kubernetes/pki work=/var/lib/provision/snapshots/scheduled
recipients='' files='' about='' cluster='' provision='' bucket='' endpoints=https://127.0.0.1:2379 client=etcd/healthcheck-client
for file in /etc/provision/backup.conf /etc/provision/backup-credentials; do
  # shellcheck source=/dev/null
  [ ! -e "$file" ] || . "$file"
done
[ ! -e /etc/provision/backup-ca.crt ] || export AWS_CA_BUNDLE=/etc/provision/backup-ca.crt
etcdctl=etcdctl
[ "$client" = etcd/healthcheck-client ] || etcdctl=$tools/etcdctl
# Hosts may share the folder and the bucket, so each has names of its own.
read -r host </etc/machine-id
host=$(printf %.8s "$host")

fail() { echo "$1" >&2 && exit 1; }
sum() { sha256sum | cut -c 1-64; }
s3() { "$tools/s5cmd" --retry-count 3 "$@"; }
encrypt() { printf '%s\n' "$recipients" | "$tools/age" --recipients-file - --output "$2" "$1"; }

ask_etcd() {
  "$etcdctl" --endpoints "$endpoint" --cacert $pki/etcd/ca.crt --cert "$pki/$client.crt" --key "$pki/$client.key" "$@"
}

# Sets endpoint. A member that is cut off would replace good snapshots with copies of its stale data.
find_member() {
  for endpoint in $endpoints; do
    ! ask_etcd --command-timeout 3s get health >/dev/null 2>&1 || return 0
  done
  return 1
}

# Puts snapshot.db of this folder into backup.tar, in the format of `provision etcd backup`.
pack() {
  status=$(ask_etcd --write-out json endpoint status)
  set --
  for file in $files; do
    [ ! -e "$file" ] || { install -D -m 600 "$file" "files$file" && set -- "$@" "files$file"; }
  done
  entries=''
  for entry in "$@" snapshot.db; do
    entries="$entries${entries:+,}\"$entry\":{\"size\":$(stat -c %s "$entry"),\"sha256\":\"$(sum <"$entry")\"}"
  done
  printf '{"format":1,%s,"created":"%s","versions":{"provision":"%s","kubernetes":"%s","etcd":"%s"},"revision":%s,"entries":{%s}}\n' \
    "$about" "$(date -u +%Y-%m-%dT%H:%M:%SZ)" "$provision" \
    "$(sed -n 's/.*"kubernetes.version": "\([^"]*\)".*/\1/p' /var/lib/provision/roster.json)" \
    "$(printf %s "$status" | sed 's/.*"version":"\([^"]*\)".*/\1/')" \
    "$(printf %s "$status" | sed 's/.*"revision":\([0-9]*\).*/\1/')" "$entries" >manifest.json
  sha256sum manifest.json >manifest.sha256
  tar --format gnu -cf backup.tar manifest.json manifest.sha256 "$@" snapshot.db
}

# prune COMMAND NEW PATH...: oldest first. The new one stays even if the clock has gone back.
prune() {
  delete=$1 newest=$2
  shift 2
  surplus=$(($# - keep))
  for old; do
    if [ "$surplus" -gt 0 ] && [ "$old" != "$newest" ]; then
      $delete "$old"
      surplus=$((surplus - 1))
    fi
  done
}

if [ "$1" = --try ]; then
  probe=$(mktemp)
  trap 'rm -f "$probe"' EXIT
  [ -z "$recipients" ] || encrypt /dev/null "$probe"
  [ -z "$bucket" ] || { s3 cp "$probe" "$bucket/try-$host" && s3 ls "$bucket/try-$host" && s3 rm "$bucket/try-$host"; } ||
    fail "this host cannot write, list and delete in $bucket"
  exit
fi
folder=$1 keep=$2

# Waits for an operator's run to end, and lets go at once so that none has to wait for a backup.
flock --shared --timeout 3600 /run/provision.lock true ||
  fail "provision has been changing the cluster for an hour; no snapshot was taken"

deadline=$(($(date +%s) + 60))
until find_member; do
  [ "$(date +%s)" -lt "$deadline" ] || fail "etcd is down or has no quorum; no snapshot was taken"
  sleep 1
done

mkdir -p "$folder"
new=$folder/.unfinished-$host
snapshot=$new ending=.db
trap 'rm -rf "$new" "$new.part" "$work"' EXIT
trap 'exit 1' INT TERM
if [ -n "$recipients" ]; then
  # Nothing unencrypted reaches the folder, which may be another machine's.
  rm -rf "$work"
  mkdir -p "$work"
  snapshot=$work/snapshot.db ending=-$cluster.tar.age
fi

ask_etcd snapshot save "$snapshot" >/dev/null
# A snapshot ends with the SHA-256 of all that comes before.
[ "$(head -c -32 "$snapshot" | sum)" = "$(tail -c 32 "$snapshot" | od -An -v -tx1 | tr -d ' \n')" ] ||
  fail "the new snapshot does not match its checksum"
[ "$etcdctl" != etcdctl ] || etcdutl snapshot status "$snapshot" >/dev/null
if [ -n "$recipients" ]; then
  cd "$work"
  pack
  encrypt backup.tar "$new"
fi

cd "$folder"
name=snapshot-$(date -u +%Y%m%dT%H%M%SZ)-$host$ending
sync -d "$new"
mv -T "$new" "$name"
sync -d .
echo "saved $folder/$name"
# Encrypted backups push bare snapshots out, but never another cluster's backups.
set --
for old in snapshot-????????T??????Z-"$host".db ${recipients:+snapshot-????????T??????Z-"$host$ending"}; do
  [ ! -e "$old" ] || set -- "$@" "$old"
done
prune 'rm -f' "$name" "$@"

[ -n "$bucket" ] || exit 0
s3 cp "$name" "$bucket/$name"
echo "$bucket/$name" >/var/lib/provision/last-upload
stored=$(s3 ls --show-fullpath "$bucket/snapshot-????????T??????Z-$host$ending")
# shellcheck disable=SC2046 # these names have no spaces
prune 's3 rm' "$bucket/$name" $(printf '%s\n' "$stored" | sort)
