# shellcheck shell=sh
# Joins this host to the cluster. $1 is the folder that holds kubeadm's input, $2 the log.
set -e
folder=$1
exec >"$2" 2>&1
cd /var/lib/kubelet

# kubeadm replaces these two with its own wording of the same settings. Ours go back afterwards.
cp -p config.yaml kubeadm-flags.env "$folder"
cp config.yaml "$folder/patches/kubeletconfiguration+merge.yaml"
finish() {
  for file in config.yaml kubeadm-flags.env; do
    cp -p "$folder/$file" ".$file.new" && mv ".$file.new" "$file"
  done
  rm -rf "$folder" /etc/kubernetes/bootstrap-kubelet.conf
}
trap finish EXIT

# What an unfinished join leaves would make kubeadm refuse this one.
systemctl stop kubelet
systemctl stop provision-early-kubelet 2>/dev/null || true
rm -f /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf

# The balancer's manifest is ours. The system was checked by our preflight, which unlike
# kubeadm's needs no kernel build configuration and knows what a container host cannot do.
kubeadm join --config "$folder/join.yaml" --ignore-preflight-errors \
  DirAvailable--etc-kubernetes-manifests,FileAvailable--etc-kubernetes-pki-ca.crt,SystemVerification,Swap
sync -d /etc/kubernetes/kubelet.conf /etc/kubernetes/pki/ca.crt pki/*
