# shellcheck shell=sh disable=SC2154
# Runs the script $join as a unit of its own, so that a dropped connection does not end it.
# $config is kubeadm's input, and standard input the discovery kubeconfig.
set -e
umask 077
log=/var/log/provision-join.log

mkdir -p "$folder/patches"
cat >"$folder/discovery.conf"
printf %s "$config" >"$folder/join.yaml"
printf %s "$join" >"$folder/join.sh"
systemd-run --quiet --collect --unit provision-join --service-type oneshot \
  /bin/sh "$folder/join.sh" "$folder" "$log" || {
  tail -n 20 "$log" >&2
  exit 1
}
