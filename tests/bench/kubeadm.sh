#!/usr/bin/env bash
# The least that kubeadm needs, all hosts side by side: kubeadm.sh BUNDLE VERSION CONTROL_PLANES ADDRESS...
# It has no checks, balancer, pod network, kube-proxy or DNS, and etcd has no TLS. Writes ./admin.conf.
set -euo pipefail

bundle=$1 version=$2 planes=("${@:4:$3}") workers=("${@:4+$3}")
first=${planes[0]}
kubeadm=$bundle/files/kubeadm/$version/amd64/kubeadm
pause=$("$kubeadm" config images list --kubernetes-version "v$version" | grep /pause:)
token=$("$kubeadm" token generate)

on() { ssh -F .ssh/config -o ControlMaster=auto -o ControlPath=.ssh/%h -o ControlPersist=30 "$1" sudo "${@:2}"; }

# each FUNCTION ADDRESS...
each() {
  local address job jobs=()
  for address in "${@:2}"; do
    "$1" "$address" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job"; done
}

is_plane() { [[ " ${planes[*]} " == *" $1 "* ]]; }

# send ADDRESS FOLDER FILE...
send() {
  local file members=()
  for file in "${@:3}"; do members+=(-C "${file%/*}" "${file##*/}"); done
  tar -c --mode=755 "${members[@]}" | on "$1" tar -x -C "$2"
}

# images NAME...: one archive, so that a shared layer travels once.
images() {
  local index manifest blobs
  index=$(mktemp -d -p "$PWD")
  jq '.manifests |= map(select(.annotations["io.containerd.image.name"] | IN($ARGS.positional[])))' \
    "$bundle/images/index.json" --args "$@" >"$index/index.json"
  mapfile -t blobs < <(for manifest in $(jq -r '.manifests[].digest' "$index/index.json"); do
    echo "$manifest"
    jq -r '.config.digest, .layers[].digest' "$bundle/images/blobs/${manifest/://}"
  done | sort -u)
  tar -c -C "$index" index.json -C "$bundle/images" oci-layout "${blobs[@]/sha256:/blobs/sha256/}"
}

prepare() {
  local programs=("$bundle"/files/{{containerd,runc}/*,{kubeadm,kubelet}/"$version"}/amd64/*)
  local wanted=("$pause") peer peers=''
  if is_plane "$1"; then
    programs+=("$bundle"/files/etcd/*/amd64/etcd)
    wanted+=(registry.k8s.io/kube-{apiserver,controller-manager,scheduler}:"v$version")
  fi
  send "$1" /usr/local/bin "${programs[@]}"
  on "$1" sh -e <<SH
echo 1 >/proc/sys/net/ipv4/ip_forward
mkdir -p /etc/containerd /etc/kubernetes/manifests
cat >/etc/containerd/config.toml <<'END'
version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = "$pause"
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
END
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \$KUBELET_KUBEADM_ARGS
Restart=always
END
systemd-run -q -u containerd -p Type=notify -p Delegate=yes /usr/local/bin/containerd
SH
  if is_plane "$1"; then
    for peer in "${planes[@]}"; do peers+=,$peer=http://$peer:2380; done
    on "$1" systemd-run -q -u etcd /usr/local/bin/etcd --name "$1" --data-dir /var/lib/etcd \
      --initial-cluster "${peers#,}" --{listen,initial-advertise}-peer-urls="http://$1:2380" \
      --{listen,advertise}-client-urls="http://$1:2379"
  fi
  images "${wanted[@]}" | on "$1" ctr -n k8s.io images import -
}

found() {
  on "$first" tee /root/kubeadm.yaml <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: $token}]
skipPhases: [preflight, addon/coredns, addon/kube-proxy]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$version
controlPlaneEndpoint: $first:6443
etcd: {external: {endpoints: [$(printf '"http://%s:2379",' "${planes[@]}")]}}
YAML
  on "$first" kubeadm init --config /root/kubeadm.yaml
  on "$first" cat /etc/kubernetes/admin.conf >admin.conf
}

join() {
  local role=()
  if is_plane "$1"; then
    role=(--control-plane)
    on "$first" tar -c -C /etc/kubernetes pki/{ca.crt,ca.key,sa.key,sa.pub,front-proxy-ca.crt,front-proxy-ca.key} |
      on "$1" tar -x -C /etc/kubernetes
  fi
  on "$1" kubeadm join "$first:6443" --token "$token" --discovery-token-unsafe-skip-ca-verification \
    --skip-phases=preflight "${role[@]}"
}

each prepare "${planes[@]}" "${workers[@]}"
found
each join "${planes[@]:1}" "${workers[@]}"
