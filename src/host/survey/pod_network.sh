# shellcheck shell=sh
# Prints what decides whether pods work on a node, as facts.sh does. Reads only.
# shellcheck disable=SC2154 # the caller sets kubeconfig and verified

if [ -e "$kubeconfig" ]; then
  for name in ipv4/ip_forward ipv6/conf/all/forwarding; do
    # A sysctl gives dash only its first byte, so `read` fails although it has the digit.
    value=
    read -r value 2>/dev/null <"/proc/sys/net/$name"
    [ "$value" != 0 ] || echo "forwarding_off $name"
  done
  for file in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do
    [ ! -f "$file" ] || echo "cni_config ${file##*/}"
  done
  ! grep -qs '^direct ' /etc/provision/pod-network.conf || echo 'routes_directly yes'
  [ -r "$verified" ] && read -r line <"$verified" && echo "verified $line"
  # Each line has its key already: -A, or InvocationID.
  forward=$(iptables -w 1 -S FORWARD 2>/dev/null)
  echo "$forward"
  # An earlier release accepted whatever came for pods, which counts only where the policy drops.
  case $forward in '-P FORWARD DROP'*)
    echo "$forward" | cat - /etc/provision/forwarding.conf 2>/dev/null |
      grep -qE '^(-A FORWARD -d [^ ]+ -m comment --comment provision|iptables -d [^ ]+) -j ACCEPT$' && echo 'exposes_pods yes'
  esac
  containerd=containerd
  [ ! -d /opt/provision/containerd ] || containerd=provision-containerd
  systemctl show -p InvocationID kubelet "$containerd" crio 2>/dev/null | while IFS='=' read -r key value; do
    echo "$key $value"
  done
fi
