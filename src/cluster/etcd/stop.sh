# shellcheck shell=sh
# Stopping etcd or the control plane, and proving that it has stopped.

# Disabled too, so that a reboot before its data is replaced does not bring it back.
keep_off() {
  [ -e "/etc/systemd/system/$1.service" ] || return 0
  systemctl --quiet disable --now "$1" && sync -d /etc/systemd/system/*.wants
}

control_plane_processes() {
  grep -lsxzE 'PROVISION_POD=kube-(apiserver|controller-manager|scheduler)' /proc/[0-9]*/environ |
    cut -d / -f 3
}

# Gives the pods $1 seconds of grace.
end_control_plane() {
  tenths=0 grace=$(($1 * 10))
  while processes=$(control_plane_processes) && [ -n "$processes" ]; do
    [ "$tenths" -lt $((grace + 600)) ] || { echo 'the control plane does not stop' >&2 && return 1; }
    for process in $processes; do
      [ "$tenths" != 0 ] || kill -TERM "$process" 2>/dev/null
      [ "$tenths" -lt "$grace" ] || kill -KILL "$process" 2>/dev/null
    done
    tenths=$((tenths + 1))
    sleep 0.1
  done
}

# A killed process loses its environment a moment before its sockets.
closed() {
  tenths=0
  while grep -qsE ":$(printf %04X "$1") [0-9A-F]+:0000 0A " /proc/net/tcp /proc/net/tcp6; do
    [ "$tenths" -lt 100 ] || { echo "something still listens on port $1" >&2 && return 1; }
    tenths=$((tenths + 1))
    sleep 0.1
  done
}
