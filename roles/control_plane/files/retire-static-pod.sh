#!/bin/sh
# Managed by provision.
# Returns once no process of static pod $1 is older than its manifest, so that the next answer
# on its port comes from the new pod. Stops the old one if the kubelet sees no reason to.
set -u
pod=$1
patience=45

# Field 22 of a process's stat: its start, in hundredths of a second since boot.
started() { cut -d ' ' -f 22 "$1/stat" 2>/dev/null; }

age=$(($(date +%s) - $(stat -c %Y "/etc/kubernetes/manifests/$pod.yaml")))
written=$(($(started /proc/self) - (age + 1) * 100))

grep -lsxz "PROVISION_POD=$pod" /proc/[0-9]*/environ | while read -r file; do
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
done
