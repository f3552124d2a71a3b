#!/bin/sh
# Managed by provision.
#   forwarding check   print what differs from /etc/provision/forwarding.conf
#   forwarding apply   print it and mend it
#   forwarding remove  take our rules out of FORWARD
set -eu
mode=$1
# A plan passes the text that it would write.
conf=${2:-$(cat /etc/provision/forwarding.conf)}
chain=PROVISION-FORWARD
mark='-m comment --comment provision'
unconditional='(-m comment --comment ("[^"]*"|[^ ]+) )?-j'

# The timer and a run of provision may meet here.
[ "$mode" = check ] || { exec 9>/run/provision-network.lock && flock 9; }

entries() { printf '%s\n' "$conf" | sed -n "s/^$1 //p"; }
# listed GREP_ARGUMENT...: among the rules of the table `filter`.
listed() { printf '%s\n' "$table" | grep -E "$@"; }

# Whether this chain lets no new connection through.
refuses() {
  listed -q "^-A $1 $unconditional (DROP|REJECT)" &&
    ! listed "^-A $1 " | grep -qvE -e ' -j (DROP|REJECT|LOG|NFLOG)( |$)' -e 'state (RELATED,)?ESTABLISHED '
}

# Prints a pattern for the rules of FORWARD past which a packet has no chance.
refusals() {
  targets='DROP|REJECT'
  # ufw logs there what its policy is about to drop.
  ! listed -qx -e '-P FORWARD DROP' || targets="$targets|ufw6?-after-logging-forward"
  for target in $(listed "^-A FORWARD $unconditional [[:alnum:]_-]+\$" | sed 's/.* //'); do
    ! refuses "$target" || targets="$targets|$target"
  done
  echo "^-A FORWARD $unconditional ($targets)( |\$)"
}

# Our chain is entered just before FORWARD refuses the rest, so the user's narrower rules come first.
# Sets `rules` to those that it should hold, and `place` to the number of the jump, or to `end`.
choose() {
  rules=$(entries "$program")
  refusal=$(listed '^-A FORWARD ' | grep -vF -e " $mark " | grep -nE -m 1 "$(refusals)") || refusal=
  place=${refusal%%:*}
  case $refusal in
    '') place=$(entries otherwise) ;;
    *-after-logging-forward) rules=$(echo "$rules" && entries "ufw $program") ;;
  esac
  [ -n "$place" ] && [ "$mode" != remove ] || rules=
}

is_as_chosen() {
  ours=$(listed '^-A FORWARD ' | grep -nF -e " $mark ") || ours=
  [ "$place" = end ] && at=${ours%%:*} || at=$place
  [ "$ours" = "${rules:+$at:-A FORWARD $mark -j $chain}" ] &&
    [ "$(listed "^-A $chain " | cut -d ' ' -f 3-)" = "$rules" ]
}

# One transaction, so that no packet meets half of it.
transaction() {
  echo '*filter'
  echo ":$chain - [0:0]"
  listed "^-A FORWARD .*$mark " | sed 's/^-A/-D/'
  if [ -z "$rules" ]; then
    echo "-X $chain"
  else
    echo "$rules" | sed "s/^/-A $chain /"
    [ "$place" = end ] && echo "-A FORWARD $mark -j $chain" || echo "-I FORWARD $place $mark -j $chain"
  fi
  echo COMMIT
}

for program in iptables ip6tables; do
  [ -n "$(entries "$program")" ] || continue
  table=$("$program" -w -S 2>/dev/null) || table=
  choose
  ! is_as_chosen || continue
  [ -z "$rules" ] && echo "remove the $program chain $chain" || echo "pass pod traffic in the $program chain $chain"
  [ "$mode" = check ] || transaction | "$program-restore" --wait --noflush
done

# A run sets these itself. This is for a baseline that is read after our file.
[ "$mode" != apply ] || for name in $(entries sysctl); do
  [ "$(cat "/proc/sys/$name" 2>/dev/null)" != 0 ] || { echo "switch on $name" && echo 1 >"/proc/sys/$name"; }
done
