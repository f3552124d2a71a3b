# shellcheck shell=bash
# A process id can be reused, so the lab records who holds it: id, start time and the machine's boot.

# No process in a host may load a module, set the clock or reach hardware.
# shellcheck disable=SC2034 # used by the scripts that source this one
CONFINED=(setpriv '--bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-wake_alarm,-mac_admin,-mac_override')

# identify PID|self: sets $identity, without a subshell, which `self` would then mean.
identify() {
  local stat boot fields
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  read -r boot </proc/sys/kernel/random/boot_id
  read -ra fields <<<"${stat##*) }"
  [ "${fields[0]}" != Z ] || return 1
  identity="${stat%% *} ${fields[19]} $boot"
}

record_self() {
  identify self
  echo "$identity" >"$1"
}

# Prints the id in the record, if that same process still runs.
recorded_pid() {
  local record identity
  { read -r record <"$1"; } 2>/dev/null || return 1
  identify "${record%% *}" && [ "$identity" = "$record" ] && echo "${record%% *}"
}

# within SECONDS COMMAND...: until COMMAND succeeds.
within() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    [ "$SECONDS" -lt "$deadline" ] || return 1
    sleep 0.05
  done
}

# What outlives its caller must not keep the caller's pipes and locks open. 9 is the lab's lock.
close_inherited_files() {
  local fd
  for fd in /proc/self/fd/*; do
    fd=${fd##*/}
    case $fd in 0 | 1 | 2 | 9 | 255) ;; *) exec {fd}>&- ;; esac
  done
}

# write_identity HOST_DIR: the files that tell a host from the others, below the current folder.
write_identity() {
  local dir=$1 name=${1##*/}
  echo "$name" >etc/hostname
  printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$name" >etc/hosts
  tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
  install -m 600 "$dir/host_key" etc/ssh/ssh_host_ed25519_key
  install -m 644 "$dir/host_key.pub" etc/ssh/ssh_host_ed25519_key.pub
  install -D -m 600 "$dir/../key.pub" home/ops/.ssh/authorized_keys
}
