#!/bin/sh
# Managed by provision.
# Returns once no process of static pod $1 is older than its manifest, so that the next answer
# on its port comes from the new pod. Stops the old one if the kubelet sees no reason to.
set -u
pod=$1
manifest=/etc/kubernetes/manifests/$pod.yaml
patience=45

# Field 22 of a process's stat: its start, in hundredths of a second since boot.
started() { cut -d ' ' -f 22 "$1/stat" 2>/dev/null; }

age=$(($(date +%s) - $(stat -c %Y "$manifest")))
written=$(($(started /proc/self) - (age + 1) * 100))

processes() { grep -lsxz "PROVISION_POD=$pod" /proc/[0-9]*/environ; }

# A kubelet that has not reached the API since its start lets go of no pod, and so starts no
# successor. A new log file shows one that has crashed at once.
await_successor() {
  for _ in $(seq 150); do
    [ -z "$(processes)" ] || return 0
    [ -z "$(find /var/log/pods/kube-system_"$pod"-*/"$pod" -prune -newer "$manifest" 2>/dev/null)" ] || return 0
    sleep 0.2
  done
  systemctl try-restart kubelet
}

processes | while read -r file; do
  process=${file%/environ}
  start=$(started "$process") || continue
  [ "$start" -lt "$written" ] || continue
  tenths=0
  while [ "$(started "$process")" = "$start" ]; do
    tenths=$((tenths + 1))
    [ "$tenths" != $((patience * 10)) ] || kill -TERM "${process#/proc/}"
    [ "$tenths" != $((patience * 20)) ] || kill -KILL "${process#/proc/}"
    [ "$tenths" != $((patience * 30)) ] || { echo "$pod does not stop" >&2 && exit 1; }
    sleep 0.1
  done
  await_successor
done
