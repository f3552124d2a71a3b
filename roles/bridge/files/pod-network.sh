#!/bin/sh
# Managed by provision.
#   pod-network check   print what differs from /etc/provision/pod-network.conf
#   pod-network apply   print it and mend it
#   pod-network remove  take away every device, route and rule of the pod network
set -eu
mode=$1
# A plan passes the text that it would write.
conf=${2:-$(cat /etc/provision/pod-network.conf)}
tunnel=provision.vx
# Marks routes and rules as ours, so that nobody else's is ever removed.
protocol=233
mark='-m comment --comment provision'
newline='
'

# differs SUMMARY COMMAND...
differs() {
  echo "$1"
  shift
  [ "$mode" = check ] || "$@"
}
holds() { case $1 in *"$2"*) true ;; *) false ;; esac }
# A set of addresses, kept as variables: to search one text for each of 5,000 nodes takes seconds.
# shellcheck disable=SC2086 # split on purpose
key_of() { IFS=./: && set -- $1 && IFS=_ && key=in_$* && unset IFS; }
note() { key_of "$1" && eval "$key=1"; }
noted() { key_of "$1" && eval "[ -n \"\${$key-}\" ]"; }
entries() { echo "$conf" | grep "^$1 " || true; }

read -r _ pods block gateway address device mtu mac services <<END
$(entries self)
END
# Empty unless the cluster is dual-stack.
read -r _ pods6 block6 gateway6 device6 <<END
$(entries self6)
END

# The timer and a run of provision may meet here.
[ "$mode" = check ] || { exec 9>/run/provision-network.lock && flock 9; }

rules() {
  echo "iptables nat POSTROUTING -s $block ! -d $pods -j MASQUERADE --random-fully"
  [ -z "$pods6" ] || echo "ip6tables nat POSTROUTING -s $block6 ! -d $pods6 -j MASQUERADE --random-fully"
}

make_bridge() {
  [ -e /sys/class/net/cni0 ] || ip link add cni0 mtu "$mtu" address "06:${mac#*:}" type bridge
  ip address replace "$gateway/${block#*/}" dev cni0
  ip link set cni0 up
}

make_tunnel() {
  [ ! -e "/sys/class/net/$tunnel" ] || ip link delete "$tunnel"
  ip link add "$tunnel" mtu "$mtu" address "$mac" type vxlan id 233 dstport 4789 local "$address" nolearning
  ip address add "${block%/*}/32" dev "$tunnel"
  ip link set "$tunnel" up
}

# through_tunnel BLOCK ADDRESS MAC
through_tunnel() {
  ip neighbour replace "${1%/*}" lladdr "$3" dev "$tunnel" nud permanent
  bridge fdb replace "$3" dev "$tunnel" dst "$2" self permanent
  ip route replace "$1" via "${1%/*}" dev "$tunnel" onlink src "$gateway" proto "$protocol"
}

# through_tunnel6 BLOCK NEXT_HOP MAC, once IPv4 has given the MAC its end of the tunnel
through_tunnel6() {
  ip -6 neighbour replace "$2" lladdr "$3" dev "$tunnel" nud permanent
  ip -6 route replace "$1" via "$2" dev "$tunnel" src "$gateway6" proto "$protocol"
}

lay_devices() {
  holds "$(ip -o address show up dev cni0 2>/dev/null)" " $gateway/" ||
    differs "set up the bridge cni0" make_bridge
  [ -z "$pods6" ] || holds "$(ip -o address show dev cni0 2>/dev/null)" " $gateway6/" ||
    differs "give cni0 its IPv6 address" ip -6 address replace "$gateway6/${block6#*/}" dev cni0 nodad
  if [ -n "$(entries tunnel)" ]; then
    holds "$(ip -o link show up dev "$tunnel" 2>/dev/null)" " mtu $mtu " ||
      differs "set up the tunnel $tunnel" make_tunnel
  elif [ -e "/sys/class/net/$tunnel" ]; then
    differs "remove the tunnel $tunnel" ip link delete "$tunnel"
  fi
}

# The source address makes the node's own traffic to pods elsewhere travel as pod traffic does.
lay_routes() {
  routes=$newline$(ip route show proto "$protocol")
  [ -z "$pods6" ] || routes=$routes$newline$(ip -6 route show proto "$protocol")
  ends=$(bridge fdb show dev "$tunnel" 2>/dev/null) || ends=
  while read -r to via at _ link _; do
    [ "$via" = via ] || continue
    [ "$link" != "$device" ] || note "direct/$to/$at"
    [ "$link" != "$device6" ] || note "direct6/$to/$at"
    [ "$link" != "$tunnel" ] || note "tunnel/$to/$at"
  done <<END
$routes
END
  while read -r end dst at _; do
    [ "$dst" != dst ] || note "end/$end/$at"
  done <<END
$ends
END
  while read -r how to at end name; do
    case $how in
      direct)
        noted "direct/$to/$at" ||
          differs "route $to to $name" ip route replace "$to" via "$at" dev "$device" src "$gateway" proto "$protocol"
        ;;
      tunnel)
        { noted "tunnel/$to/${to%/*}" && noted "end/$end/$at"; } ||
          differs "tunnel $to to $name" through_tunnel "$to" "$at" "$end"
        ;;
      direct6)
        noted "direct6/$to/$at" ||
          differs "route $to to $name" ip -6 route replace "$to" via "$at" dev "$device6" src "$gateway6" proto "$protocol"
        ;;
      tunnel6)
        noted "tunnel/$to/$at" ||
          differs "tunnel $to to $name" through_tunnel6 "$to" "$at" "$end"
        ;;
      *) continue ;;
    esac
    note "wanted/$to"
  done <<END
$conf
END
  # kube-proxy rewrites a Service's address only after the node has found some route to it.
  if [ -z "$(ip route show default)" ]; then
    holds "$routes" "$newline$services dev $device " ||
      differs "route $services, for want of a default route" ip route replace "$services" dev "$device" src "$address" proto "$protocol"
    note "wanted/$services"
  fi
  echo "$routes" | while read -r to _; do
    [ -z "$to" ] || noted "wanted/$to" ||
      differs "remove the route to $to" ip route delete "$to" proto "$protocol"
  done
}

# shellcheck disable=SC2086 # a rule is several words
if [ "$mode" = remove ]; then
  ip route flush proto "$protocol"
  [ -z "$pods6" ] || ip -6 route flush proto "$protocol"
  for link in "$tunnel" cni0; do [ ! -e "/sys/class/net/$link" ] || ip link delete "$link"; done
  rules | while read -r program table rule; do
    while "$program" -w -t "$table" -D $rule $mark 2>/dev/null; do :; done
  done
else
  lay_devices
  lay_routes
  rules | while read -r program table rule; do
    "$program" -w -t "$table" -C $rule $mark 2>/dev/null ||
      differs "add the rule $table $rule" "$program" -w -t "$table" -A $rule $mark
  done
fi
