# shellcheck shell=sh disable=SC2154
# What clean.sh is made of. Each change is printed, and made unless $mode is check.
# A line that starts with "! " is a warning.

# change SUMMARY COMMAND...
change() {
  printf '%s\n' "$1"
  shift
  [ "$mode" = check ] || "$@" >&2 || exit
}

has() { command -v "$1" >/dev/null; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
marked() { grep -qs 'Managed by provision' "$1"; }
staged() { case $(readlink "$1") in /opt/provision/bin/*) true ;; *) false ;; esac }
# A service's link is the first of its files to come, and the last to go.
installed() { staged "/usr/local/bin/$1" || marked "/etc/systemd/system/$1.service"; }

# mounts PATH: those at or below it, the deepest first.
mounts() {
  table=$(findmnt --raw --noheadings --output TARGET) || exit
  printf '%s\n' "$table" | sort -r | while read -r target; do
    case $target in *\\*) target=$(env printf %b "$target") ;; esac
    case $target in "$1" | "$1"/*) printf '%s\n' "$target" ;; esac
  done
}

unmount_all() {
  mounts "$1" | while IFS= read -r target; do umount "$target" || umount --lazy "$target"; done
  left=$(mounts "$1") || exit
  [ -z "$left" ] || { echo "still mounted: $left" && false; }
}

unmount() {
  for path; do
    path=$(readlink -e "$path") || continue
    [ -z "$(mounts "$path")" ] || change "unmount what is under $path" unmount_all "$path"
  done
}

# rm would follow a bind mount from the same file system, so it gets only trees with no mount.
erase_tree() (
  below=$(mounts "$1") || exit
  [ -n "$below" ] || exec rm -rf --one-file-system -- "$1"
  if printf '%s\n' "$below" | grep -qxF "$1"; then
    printf '! %s is a mount that provision did not make, and stays\n' "$1" >&3
    exit
  fi
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    ! exists "$entry" || erase_tree "$entry" || exit
  done
)

# erase_inside FOLDER [KEPT]: the folder may be a disk of its own, or a link to one.
erase_inside() {
  folder=$(readlink -e "$1") || return 0
  for entry in "$folder"/* "$folder"/.[!.]*; do
    case ${entry##*/} in lost+found | "${2:-}") continue ;; esac
    ! exists "$entry" || erase_tree "$entry" || return
  done
  prune "$1"
}

# erase FOLDER [KEPT]
erase() { [ ! -d "$1" ] || change "remove the data in $1" erase_inside "$@" 3>&1; }

remove() {
  for file; do
    [ "$mode" = check ] || rm -f -- "${file%/*}/.${file##*/}.provision-new"
    ! exists "$file" || change "remove $file" rm -f -- "$file"
  done
}

remove_marked() { for one; do ! marked "$one" || remove "$one"; done; }

# Holds the user's files that ours replaced, each under its whole path.
displaced=/var/lib/provision/displaced
theirs() { { [ -f "$1" ] || [ -L "$1" ]; } && ! staged "$1" && ! marked "$1"; }

copy_whole() {
  new=${2%/*}/.${2##*/}.provision-new
  mkdir -p "${2%/*}" && cp -aT "$1" "$new" && sync -f "${2%/*}" && mv -fT "$new" "$2"
}

keep_displaced() {
  for path; do
    case $path in /opt/cni/bin/*) [ ! -L "/opt/provision/cni/${path##*/}" ] || continue ;; esac
    ! theirs "$path" || exists "$displaced$path" ||
      change "keep a copy of $path, which reset puts back" copy_whole "$path" "$displaced$path"
  done
}

put_back_displaced() {
  [ ! -d "$displaced" ] || find "$displaced" ! -type d ! -name '.*' | while read -r kept; do
    path=${kept#"$displaced"}
    theirs "$path" || change "put your $path back" copy_whole "$kept" "$path"
  done
}

# Only the link shows that the binary is ours, so the link is removed after it.
withdraw() {
  for path; do
    if staged "$path"; then
      program=$(readlink "$path")
      remove "$program" "${program%/*}/.${program##*/}.verified"
      prune "${program%/*}"
    fi
    if exists "$displaced$path"; then
      theirs "$path" || change "put your $path back" copy_whole "$displaced$path" "$path"
      [ "$mode" = check ] || rm -f "$displaced$path"
    elif ! theirs "$path"; then
      remove "$path"
    fi
  done
}

# Folders that others may use too go only if they are empty.
prune() { [ "$mode" = check ] || rmdir -- "$@" 2>/dev/null || true; }

# active PATTERN: the units that run.
active() {
  systemctl list-units --plain --no-legend --full --state active,activating,deactivating "$1" | cut -d ' ' -f 1
}

stop() {
  if systemctl --quiet is-enabled "$1" 2>/dev/null && grep -qs '^\[Install]' "/etc/systemd/system/$1"; then
    change "disable $1" systemctl --quiet --no-reload disable "$1"
  fi
  [ -z "$(active "$1")" ] || change "stop $1" systemctl stop "$1"
}

# stop_containers PREFIX: by the names of their scopes.
# The API server withdraws its address if it is given a moment. A sandbox ends at once.
stop_containers() {
  systemctl kill --signal TERM "$1-*.scope" 2>/dev/null
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    [ -z "$(active "$1-*.scope")" ] || sleep 0.5
  done
  systemctl kill --signal KILL "$1-*.scope" 2>/dev/null
  systemctl stop "$1-*.scope" 'kubepods*.slice'
  [ -z "$(active "$1-*.scope")" ]
}

# Those of kube-proxy, the kubelet, the portmap plugin and CRI-O.
chains='KUBE-((EXTERNAL-)?SERVICES|NODEPORTS|NODE-PORT|POSTROUTING|FORWARD|(PROXY-|SOURCE-RANGES-)?FIREWALL'
chains="$chains|(PROXY|KUBELET)-CANARY|IPTABLES-HINT|MARK-(MASQ|DROP)|LOAD-BALANCER|IPVS-(OUT-)?FILTER"
chains="$chains|(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z0-9]{16})|CNI-(HOSTPORT-(DNAT|SETMARK|MASQ)|DN-[0-9a-f]{21})"
chains="$chains|KUBE-HOSTPORTS|CRIO-HOSTPORTS-MASQ|(KUBE-HP|CRIO-MASQ)-[A-Z2-7]{16}"

# drop_chains PROGRAM TABLE RULES NAMES: in one transaction, which names no other rule than those
# that lead there or match $comments.
drop_chains() {
  {
    echo "*$2"
    for chain in $4; do echo ":$chain - [0:0]"; done
    printf '%s\n' "$3" | grep -E -e "^-A .* (-[jg] ($chains)\$${comments:+|$comments})" | grep -vE -e "^-A ($chains) " |
      while read -r _ rule; do printf '%s\n' "-D $rule"; done
    for chain in $4; do echo "-X $chain"; done
    echo COMMIT
  } | "$1-restore" --wait --noflush
}

# kube-proxy chooses its back end itself. Asking for a table by name would create it.
remove_chains() {
  for program in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy iptables ip6tables; do
    has "$program-save" || continue
    case $program in *-*) ;; *) ! has "$program-nft-save" || continue ;; esac
    for table in $("$program-save" 2>/dev/null | grep '^\*' | cut -c 2-); do
      rules=$("$program-save" -t "$table" 2>/dev/null)
      names=$(printf '%s\n' "$rules" | grep -oE "^:($chains) " | tr -d ': ')
      [ -z "$names" ] ||
        change "remove Kubernetes' chains from $program $table" drop_chains "$program" "$table" "$rules" "$names"
    done
  done
}

# drop_rules PROGRAM TABLE RULES
drop_rules() { printf '*%s\n%s\nCOMMIT\n' "$2" "$3" | sed 's/^-A /-D /' | "$1-restore" --wait --noflush; }

# Someone else's kube-network-policies has the same table, but not our queue. Ours may be deleting it right now.
remove_enforcer_table() {
  name='inet kube-network-policies'
  ! nft "list chain $name input" 2>/dev/null | grep -q 'queue .* 7447' ||
    change "remove the nftables table $name" nft "add table $name; delete table $name"
}

remove_dns_cache() {
  # Its pod outlives the DaemonSet by up to 30 s, in which it writes and removes rules itself.
  for _ in $(seq 200); do
    if [ "$mode" = check ] || ! grep -qsx node-cache /proc/[0-9]*/comm; then break; fi
    sleep 0.2
  done
  for program in iptables-nft iptables-legacy iptables; do
    has "$program-save" || continue
    [ "$program" != iptables ] || ! has iptables-nft-save || continue
    for table in $("$program-save" 2>/dev/null | grep '^\*' | cut -c 2-); do
      rules=$("$program-save" -t "$table" 2>/dev/null | grep -e '^-A .*"NodeLocal DNS Cache: ') || continue
      change "remove the DNS cache's rules from $program $table" drop_rules "$program" "$table" "$rules"
    done
  done
  [ ! -e /sys/class/net/nodelocaldns ] || change 'remove the device nodelocaldns' ip link delete nodelocaldns
}
