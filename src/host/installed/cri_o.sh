# shellcheck shell=sh
# As containers.sh, where CRI-O is the runtime.
ask() { crictl --runtime-endpoint unix:///run/crio/crio.sock --timeout 30s "$@"; }

for component in kube-apiserver kube-controller-manager kube-scheduler kube-proxy coredns haproxy; do
  pod=$component
  [ "$pod" != haproxy ] || pod=api-balancer
  ids=$(ask ps --quiet --state running --label io.kubernetes.pod.namespace=kube-system --name "^$component\$") || exit
  for id in $ids; do
    # A container may end at any moment.
    found=$(ask inspect --output go-template --template \
      '{{index .status.labels "io.kubernetes.pod.name"}} {{.status.image.image}} {{.status.imageRef}}' "$id") || continue
    echo "$found" | while read -r name image reference; do
      case $name in "$pod"-*) echo "$component $image ${reference#*@}" ;; esac
    done
  done
done
