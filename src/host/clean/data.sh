# shellcheck shell=sh disable=SC2154
# The data that `etcd.data_dir` and `runtime.data_dir` have put elsewhere, as the host has recorded it.

# A move outlives the run that began it, and would start its unit again.
await_moves() { [ "$mode" = check ] || [ ! -d /var/lib/provision ] || flock /var/lib/provision true; }

# remove_moved_data UNIT USUAL: once the unit has stopped. The usual folder is left to the caller.
remove_moved_data() {
  moving=$(move_record "$1")
  for moved in $({ data_dir "$1"; sed -n 's/^1 //p' "$moving" 2>/dev/null; } | xargs -n 1 | sort -u); do
    if [ "$moved" = "$2" ]; then
      continue
    elif [ "$1" = etcd ]; then
      for member in "$moved"/member*; do erase "$member"; done
      prune "$moved"
    elif [ "$1" = containerd ] && has dockerd; then
      echo "! $moved stays, since Docker may keep its data there too"
    else
      unmount "$moved/tmpmounts" "$moved/overlay" "$moved/overlay-containers"
      erase "$moved"
    fi
  done
  remove "$moving" "/run/systemd/system/$1.service.d/provision-move.conf" "$(data_drop_in "$1")"
  prune "/run/systemd/system/$1.service.d" "/etc/systemd/system/$1.service.d"
}
