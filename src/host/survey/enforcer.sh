# shellcheck shell=sh
# Prints whether the enforcer of NetworkPolicies can run, and whether it does, as facts.sh does. Reads only.
# shellcheck disable=SC2154 # the caller sets queue

# A container sees no list of modules, so there the kernel is asked, in a dry run.
has_nft_queue() {
  [ ! -d /sys/module/nft_queue ] || return 0
  modules=/lib/modules/$(uname -r)
  grep -qsF /nft_queue.ko "$modules/modules.dep" "$modules/modules.builtin" ||
    nft --check "add table inet provision; add chain inet provision probe; add rule inet provision probe queue num $queue" >/dev/null 2>&1
}

if has_nft_queue; then
  echo 'enforcer can_run'
  ! grep -qs "^ *$queue " /proc/net/netfilter/nfnetlink_queue || echo 'enforcer listens'
  rules=$(nft list chain inet kube-network-policies input 2>/dev/null)
  # With any other status, nft is missing or has crashed.
  case $?:$rules in
    0:*queue*" $queue"*) echo 'enforcer has_table' ;;
    [01]:*) echo 'enforcer lacks_table' ;;
  esac
fi
