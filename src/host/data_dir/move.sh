# shellcheck shell=sh disable=SC2154
# Moves a unit's data. The copy is made while the unit is stopped, and one rename makes it count.
# The caller sets unit, usual (its usual folder) and state (its folders in /run).
record=$(move_record "$unit") drop_in=$(data_drop_in "$unit")
block=/run/systemd/system/$unit.service.d/provision-move.conf

fail() { echo "$1" >&2 && exit 1; }
current() { folder=$(data_dir "$unit"); echo "${folder:-$usual}"; }
same() { [ -d "$1" ] && [ "$(stat -Lc %d:%i "$1")" = "$(stat -Lc %d:%i "$2" 2>/dev/null)" ]; }

# entries FOLDER [ACTION...]: what is the unit's own in there.
entries() {
  folder=$1 pattern='*'
  shift
  [ "$unit" != etcd ] || pattern='member*'
  [ ! -d "$folder" ] || find "$folder/" -mindepth 1 -maxdepth 1 -name "$pattern" ! -name lost+found "$@"
}

# obstacle TO: prints why the data cannot go there.
obstacle() {
  from=$(current)
  [ "$from" != "$1" ] && ! same "$from" "$1" || return 0
  real_from=$(readlink -m "$from") real_to=$(readlink -m "$1")
  case $real_to/ in "$real_from"/*) echo "it is inside $from, where the data is now" && return ;; esac
  case $real_from/ in "$real_to"/*) echo "it holds $from, where the data is now" && return ;; esac
  if exists "$1" && [ ! -d "$1" ]; then
    echo 'it is not a folder'
  elif [ "$unit" = containerd ] && [ -n "$(active docker.service)" ]; then
    echo 'Docker runs on this containerd, and would lose its containers'
  elif [ "$unit" = etcd ] && mounts "$real_from" | grep -qvxF "$real_from"; then
    echo "something is mounted below $from"
  elif ! grep -qsF " $1 " "$record"; then
    # The usual folder is ours, so only what the copy would replace counts there.
    if [ "$1" = "$usual" ]; then entries "$1" -exec find {} ! -type d \;; else
      find "$1/" -name lost+found -prune -o ! -type d -print 2>/dev/null
    fi | head -n 1 | sed 's/^/it holds files that provision did not make, such as /'
  fi
}

# room TO: the MiB that are free there, that the disk has, and that the copy takes.
room() {
  from=$(current) near=$1 needed=0
  while [ ! -e "${near:-/}" ]; do near=${near%/*}; done
  [ "$from" = "$1" ] || same "$from" "$1" || grep -qsF " $1 " "$record" ||
    needed=$(du -sxm "$from/" 2>/dev/null | cut -f 1)
  stat -fc '%a %b %S' "$near/" | {
    read -r free total size && echo "$((free * size / 1048576)) $((total * size / 1048576)) ${needed:-0}"
  }
}

# A runtime starts on any file system, and only its containers would fail.
takes_overlay() (
  trial=$1/.provision-trial
  mkdir -p "$trial/lower" "$trial/upper" "$trial/work" || exit
  unshare --mount mount -t overlay -o "lowerdir=$trial/lower,upperdir=$trial/upper,workdir=$trial/work" \
    overlay "$trial/lower" 2>/dev/null
  mounted=$?
  rm -rf "$trial"
  exit "$mounted"
)

# write FILE TEXT
write() {
  new=${1%/*}/.${1##*/}.provision-new
  mkdir -p "${1%/*}" && printf '%s\n' "$2" >"$new" && sync -d "$new" && mv -fT "$new" "$1" && sync -d "${1%/*}"
}

# Pods run from the folder, so the node is left as a reboot would leave it.
stop_users() {
  [ -e "/etc/systemd/system/$unit.service" ] || return 0
  # Nothing may start it on the old data until systemd has read where the new is.
  write "$block" "$(printf '[Unit]\nAssertPathExists=!/')" && systemctl daemon-reload || exit
  [ "$unit" != etcd ] || { systemctl stop etcd.service || exit; return 0; }
  [ -z "$(active kubelet.service)" ] || systemctl stop kubelet.service || exit
  if [ "$unit" = crio ]; then scopes=crio; else scopes=cri-containerd; fi
  stop_containers "$scopes" || fail 'the pods do not stop'
  systemctl stop "$unit.service" || exit
  end_shims
  systemctl kill --signal KILL "$unit.service" 2>/dev/null
  # shellcheck disable=SC2086 # several folders
  unmount $state "$from/tmpmounts" "$from/overlay" "$from/overlay-containers"
  for folder in $state; do erase "$folder"; done
}

# Whether they then work is for the caller to judge.
start_users() {
  rm -f "$block"
  prune "${block%/*}"
  systemctl daemon-reload || exit
  ! systemctl --quiet is-enabled "$unit.service" 2>/dev/null || systemctl start "$unit.service"
  [ "$unit" = etcd ] || [ ! -e /etc/kubernetes/kubelet.conf ] ||
    ! systemctl --quiet is-enabled kubelet.service 2>/dev/null || systemctl start kubelet.service
}

# Ends a move, wherever it has stopped: the folder that does not count holds half a copy, or a stale one.
settle() {
  [ -e "$record" ] || return 0
  read -r format one other _ <"$record"
  [ "$format" = 1 ] || fail "$record is damaged, or in a newer format"
  case $(current) in "$one") spare=$other ;; "$other") spare=$one ;; *) fail "$record names other folders than $drop_in" ;; esac
  start_users
  if [ -d "$spare" ] && ! same "$spare" "$(current)"; then
    entries "$(readlink -e "$spare")" | while IFS= read -r entry; do erase_tree "$entry" 3>&2 || exit; done || exit
    sync -f "$spare/"
    [ "$spare" = "$usual" ] || prune "$spare"
  fi
  rm "$record" && sync -d "${record%/*}"
}

# The script outlives a run that is killed, so the next run waits for it.
begin() {
  trap '' HUP PIPE
  umask 022
  cd / && exec 9</var/lib/provision && flock 9 && settle || exit
}

# move TO DROP_IN
move() {
  from=$(current) to=$1
  [ "$from" != "$to" ] || return 0
  why=$(obstacle "$to")
  [ -z "$why" ] || fail "$to cannot take the data: $why"
  write "$record" "1 $from $to " || exit
  trap 'status=$?; settle || exit; exit "$status"' EXIT
  trap 'exit 1' INT TERM
  mkdir -p "$to" || exit
  if [ "$unit" = etcd ]; then chmod 700 "$to" || exit; else
    mkdir -p "$from" && chmod 711 "$to" || exit
    ! selinuxenabled 2>/dev/null || chcon -t container_var_lib_t "$to/" || exit
    takes_overlay "$to" || ! takes_overlay "$from" || fail "the file system of $to cannot hold the overlay mounts of containers"
  fi
  stop_users
  if ! same "$from" "$to"; then
    real=$(readlink -m "$from")
    ! mounts "$real" | grep -qvxF "$real" || fail "something is mounted below $from"
    entries "$from" -exec cp -a --reflink=auto -t "$to/" {} + && sync -f "$to/" || exit
  fi
  if [ "$to" != "$usual" ]; then write "$drop_in" "$2" || exit; else
    rm "$drop_in" && sync -d "${drop_in%/*}" || exit
    prune "${drop_in%/*}"
  fi
}
