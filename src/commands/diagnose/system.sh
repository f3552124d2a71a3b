# shellcheck shell=sh
# Prints one "KEY VALUE" line for each fact about the host's resources and units. Reads only.
# shellcheck disable=SC2154 # the caller sets units, pods, runtime, settings, images, folders and lock

journal() { timeout 10 journalctl --no-pager --quiet --output cat "$@" 2>/dev/null; }
flag_of() { systemctl show -p ExecStart "$1" 2>/dev/null | sed -n "s/.* $2[= ]\([^ ;]*\).*/\1/p" | tail -n 1; }

disk() {
  [ -d "$2" ] || return 0
  mode=rw
  [ -w "$2" ] || mode=ro
  echo "disk $1 $mode $(stat -Lc %d "$2") $(stat -fc '%a %b %S %d %c' "$2") $2"
}

for unit in $units; do
  systemctl show -p LoadState -p ActiveState -p SubState -p NRestarts -p DropInPaths "$unit" | sed "s/^/unit $unit /"
  echo "unit $unit RecentRestarts=$(journal --since=-5min "UNIT=$unit.service" | grep -c 'Scheduled restart job')"
  # The data folders are those that the host's own configuration names.
  case $unit in
    etcd)
      data=$(flag_of etcd --data-dir)
      [ -n "$data" ] || data=$(sed -n 's/^ETCD_DATA_DIR=//p' /etc/etcd/etcd.conf | tr -d '"')
      disk other "${data:-/var/lib/etcd}"
      journal --since=-10min --unit etcd | grep -F 'slow fdatasync' | tail -n 10 | sed 's/^/slow_sync /'
      ;;
    kubelet) disk nodefs /var/lib/kubelet ;;
    "$runtime")
      data=$(flag_of "$unit" --root)
      [ -n "$data" ] || data=$(sed -n "s/^root *= *[\"']\(.*\)[\"'].*/\1/p" "$settings" | head -n 1)
      disk imagefs "${data:-$images}"
      ;;
  esac
done
for folder in $folders; do disk other "$folder"; done

# The kubelet names a container's log by its count of restarts.
for pod in $pods; do
  for file in /var/log/pods/kube-system_"$pod"-*/*/*.log; do
    [ ! -f "$file" ] || echo "attempt $pod $(basename "$file" .log)"
  done
done

while read -r key value _; do
  case $key in MemTotal:) echo "memory $value" ;; MemAvailable:) echo "available $value" ;; esac
done </proc/meminfo
ps -eo rss=,comm= --sort=-rss 2>/dev/null | head -n 3 | sed 's/^/process /'
journal --dmesg --since=-15min | grep -F 'Out of memory: Kill' | tail -n 3 | sed 's/^/oom /'

grep -hs ' 0A ' /proc/net/tcp /proc/net/tcp6 | while read -r _ address _ state _; do
  [ "$state" != 0A ] || echo "listening ${address##*:}"
done
systemctl list-units --state=failed --plain --no-legend 'provision-*' | sed 's/^/failed /'
find /var/lib/provision/owed /var/lib/provision/previous /var/lib/provision/moving-* -type f ! -path '*%gone/*' 2>/dev/null | head -n 3 | sed 's/^/pending /'

# Each says as it starts that it skips a field of its configuration.
skipped() { head -n 100 | grep -i 'lenient decoding' | head -n 1 | sed "s/^/skipped $1 /"; }
start=$(systemctl show -p InvocationID --value kubelet 2>/dev/null)
[ -z "$start" ] || journal "_SYSTEMD_INVOCATION_ID=$start" | skipped kubelet
# shellcheck disable=SC2012 # the kubelet chooses these names
newest=$(ls -t /var/log/pods/kube-system_kube-proxy-*/kube-proxy/*.log 2>/dev/null | head -n 1)
[ -z "$newest" ] || skipped kube-proxy <"$newest"

# A holder that is alive rewrites the file every few seconds.
[ -z "$(find "$lock" -mmin -1 2>/dev/null)" ] || sed 's/^/holder /' "$lock"
exit 0
