# shellcheck shell=sh disable=SC2154
# What the pods of flannel, Calico, Cilium and Antrea leave on a host.

network_record=/etc/provision/network
recorded() { sed -n "s/^$1=//p" "$network_record" 2>/dev/null; }

# The kernel keeps its own IPIP device, and only Open vSwitch can delete a port of its own.
retire_device() { ip link delete "$1" 2>/dev/null || { ip address flush dev "$1" && ip link set "$1" down; }; }

remove_devices() {
  for device; do
    [ ! -e "/sys/class/net/$device" ] || change "remove the device $device" retire_device "$device"
  done
}

remove_routes() {
  for range in "-4 $(recorded pods)" "-6 $(recorded pods6)"; do
    family=${range% *} range=${range#* }
    [ -z "$range" ] || [ -z "$(ip "$family" route show root "$range" 2>/dev/null)" ] ||
      change "remove the routes within $range" ip "$family" route flush root "$range"
  done
}

remove_tables() {
  for table; do
    for family in ip ip6 inet; do
      ! nft list table "$family" "$table" >/dev/null 2>&1 ||
        change "remove the nftables table $family $table" nft delete table "$family" "$table"
    done
  done
}

remove_sets() {
  for set in $(ipset list -name 2>/dev/null | grep -E "$1"); do
    change "remove the IP set $set" ipset destroy "$set"
  done
}

remove_flannel() {
  chains='FLANNEL-(POSTRTG|FWD)' remove_chains
  remove_tables flannel-ipv4 flannel-ipv6
  for path in /sys/class/net/flannel.* /sys/class/net/flannel-* cni0; do remove_devices "${path##*/}"; done
  remove /etc/cni/net.d/10-flannel.conflist /opt/cni/bin/flannel
  erase /run/flannel
  erase /var/lib/cni/flannel
  erase /var/lib/cni/networks/cbr0
  results=cbr0
}

remove_calico() {
  chains='cali-[^ ]+' comments='--comment "?cali:' remove_chains
  remove_tables calico
  remove_sets '^cali[46]'
  remove_devices vxlan.calico vxlan-v6.calico wireguard.cali wg-v6.cali bpfin.cali bpfout.cali
  [ -z "$(ip -o address show dev tunl0 to "$(recorded pods)" 2>/dev/null)" ] || remove_devices tunl0
  remove /etc/cni/net.d/10-calico.conflist /etc/cni/net.d/calico-kubeconfig /opt/cni/bin/calico /opt/cni/bin/calico-ipam
  unmount /run/calico
  for folder in /run/calico /run/nodeagent /var/lib/calico /var/log/calico; do erase "$folder"; done
  results=k8s-pod-network
  echo "! Calico's IP sets and eBPF programs may stay until the host is rebooted"
}

# Before Linux 6.6, Cilium's programs hang on the host's own devices as tc filters.
remove_cilium_filters() {
  for path in /sys/class/net/*; do
    for side in ingress egress; do
      tc filter show dev "${path##*/}" $side 2>/dev/null |
        sed -n 's/^filter \(protocol [^ ]* pref [0-9]*\) bpf .*\(handle [^ ]*\).* cil_.*/\1 \2/p' | while read -r filter; do
          # shellcheck disable=SC2086 # several words
          change "remove Cilium's $side filter from ${path##*/}" tc filter delete dev "${path##*/}" $side $filter bpf
        done || exit
    done
  done
}

remove_cilium() {
  chains='(OLD_)?CILIUM_[A-Za-z_]+' remove_chains
  remove_sets '^cilium_'
  remove_devices cilium_host cilium_net cilium_vxlan cilium_geneve cilium_wg0 lxc_health
  # Unpinning a link detaches its program.
  erase /sys/fs/bpf/cilium
  # A filter whose maps are gone drops every packet.
  if has tc; then
    remove_cilium_filters
    remove /sys/fs/bpf/tc/globals/cilium_*
  fi
  remove /etc/cni/net.d/05-cilium.conflist /opt/cni/bin/cilium-cni \
    /opt/cni/bin/loopback /etc/sysctl.d/99-zzz-override_cilium.conf
  for kept in /etc/cni/net.d/*.cilium_bak; do
    path=${kept%.cilium_bak}
    [ ! -f "$kept" ] || exists "$path" || change "put your $path back" mv -T "$kept" "$path"
  done
  unmount /run/cilium
  erase /run/cilium
  results=cilium
  echo "! some of Cilium's eBPF programs and routing rules stay until the host is rebooted"
}

remove_antrea() {
  chains='ANTREA-[A-Z0-9-]+' remove_chains
  remove_tables antrea
  remove_sets '^(ANTREA-|CLUSTER-NODE-IP|LOCAL-FLEXIBLE-IPAM-POD-IP)'
  remove_devices antrea-gw0 antrea-wg0 antrea-egress0 antrea-ingress0
  # Every Open vSwitch on the host would share these.
  grep -qsx ovs-vswitchd /proc/[0-9]*/comm || remove_devices genev_sys_6081 vxlan_sys_4789
  remove /etc/cni/net.d/10-antrea.conflist /opt/cni/bin/antrea
  erase /run/antrea
  erase /var/log/antrea
  results=antrea
  echo "! Open vSwitch's devices stay until the host is rebooted"
}

# Comes after the pods have stopped, and before the record goes. The subshell keeps its variables in.
remove_pod_network() (
  case $(recorded plugin) in
    flannel) remove_flannel ;;
    calico) remove_calico ;;
    cilium) remove_cilium ;;
    antrea) remove_antrea ;;
    none) echo '! the files, devices and rules of your own pod network stay' && exit ;;
    *) exit 0 ;;
  esac
  remove_routes
  [ "$mode" = check ] || rm -f "/var/lib/cni/results/$results"-*
  prune /var/lib/cni/networks /var/lib/cni/results /var/lib/cni
)
