# shellcheck shell=sh
# Makes `ctr` ours, and points it at our containerd, also on a host that has another.
if [ -d /opt/provision/containerd ]; then
  export PATH="/opt/provision/containerd:$PATH" CONTAINERD_ADDRESS=/run/provision-containerd/containerd.sock
else
  export PATH="/usr/local/bin:$PATH" CONTAINERD_ADDRESS=/run/containerd/containerd.sock
fi
