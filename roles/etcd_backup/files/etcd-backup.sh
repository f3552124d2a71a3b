#!/bin/sh
# Managed by provision.
# Saves a verified snapshot of this host's etcd in folder $1, and then keeps the newest $2.
set -eu
folder=$1
keep=$2
umask 077
export LC_ALL=C PATH="/usr/local/bin:$PATH"

fail() { echo "$1" >&2 && exit 1; }

ask_etcd() {
  pki=/etc/kubernetes/pki/etcd
  etcdctl --endpoints https://127.0.0.1:2379 --cacert $pki/ca.crt \
    --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key "$@"
}

# Waits for an operator's run to end, and lets go at once so that none has to wait for a backup.
flock --shared --timeout 3600 /run/provision.lock true ||
  fail "provision has been changing the cluster for an hour; no snapshot was taken"

# A member that is cut off would replace good snapshots with copies of its stale data.
deadline=$(($(date +%s) + 60))
until ask_etcd --command-timeout 3s get health >/dev/null 2>&1; do
  [ "$(date +%s)" -lt "$deadline" ] || fail "etcd is down or has no quorum; no snapshot was taken"
  sleep 1
done

mkdir -p "$folder"
cd "$folder"
# Hosts may share the folder, so each has names of its own.
read -r host </etc/machine-id
host=$(printf %.8s "$host")
new=.unfinished-$host
trap 'rm -f "$new" "$new.part"' EXIT
trap 'exit 1' INT TERM

ask_etcd snapshot save "$new" >/dev/null
# A snapshot ends with the SHA-256 of all that comes before.
[ "$(head -c -32 "$new" | sha256sum | cut -c 1-64)" = "$(tail -c 32 "$new" | od -An -v -tx1 | tr -d ' \n')" ] ||
  fail "the new snapshot does not match its checksum"
etcdutl snapshot status "$new" >/dev/null

name=snapshot-$(date -u +%Y%m%dT%H%M%SZ)-$host.db
sync -d "$new"
mv -T "$new" "$name"
sync -d .
echo "saved $folder/$name"

# Oldest first. The new one stays even if the clock has gone back.
set -- snapshot-????????T??????Z-"$host".db
surplus=$(($# - keep))
for old; do
  if [ "$surplus" -gt 0 ] && [ "$old" != "$name" ]; then
    rm -f "$old"
    surplus=$((surplus - 1))
  fi
done
