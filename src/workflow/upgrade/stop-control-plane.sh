# shellcheck shell=sh
# Stops the kubelet, then ends the control plane's pods gracefully. The next kubelet starts them.
systemctl stop kubelet || exit
pods() { grep -lsxzE 'PROVISION_POD=kube-(apiserver|controller-manager|scheduler)' /proc/[0-9]*/environ | cut -d / -f 3; }
for process in $(pods); do kill -TERM "$process" 2>/dev/null; done
tenths=0
while [ -n "$(pods)" ] && [ "$((tenths += 1))" -lt 600 ]; do sleep 0.1; done
