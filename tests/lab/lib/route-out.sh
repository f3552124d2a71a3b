# shellcheck shell=bash
# A way out of the lab's network, only with LAB_ROUTE_OUT=1. slirp4netns relays it as an ordinary
# program, so the machine's own interfaces, routes and firewall stay untouched.
# shellcheck disable=SC2154 # `hosts` sets lab and operator

# Every name server that a host or the operator's side may know becomes the relay's.
ROUTE_OUT_RULES='table ip out {
  chain prerouting {
    type nat hook prerouting priority -100;
    ip daddr 10.77.0.1 meta l4proto { tcp, udp } th dport 53 dnat to 10.0.2.3
  }
  chain output {
    type nat hook output priority -100;
    meta l4proto { tcp, udp } th dport 53 dnat to 10.0.2.3
  }
  chain postrouting {
    type nat hook postrouting priority 100;
    oifname "out" masquerade
  }
}'

has_route_out() { [ -n "$(ip -n "$operator" route show default)" ]; }

open_route_out() {
  need slirp4netns:slirp4netns nft:nftables
  ip netns exec "$operator" nft -f - <<<"$ROUTE_OUT_RULES"
  nsenter --net="/run/netns/$operator" sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet'
  (
    close_inherited_files
    record_self "$lab/route-out.pid"
    exec setsid slirp4netns --configure --disable-host-loopback --netns-type=path "/run/netns/$operator" out 9>&-
  ) </dev/null >"$lab/route-out.log" 2>&1 &
  within 30 has_route_out || die "the lab got no route out" "see $lab/route-out.log"
}

close_route_out() {
  local pid
  if pid=$(recorded_pid "$lab/route-out.pid"); then kill -KILL "$pid" 2>/dev/null || true; fi
}
