# shellcheck shell=sh
# Prints component, image and digest for each running container of the cluster's own pods.
ask() { ctr --connect-timeout 5s --namespace k8s.io "$@"; }
running=$(ask tasks ls) && images=$(ask images ls) || exit
running=$(echo "$running" | grep RUNNING)

label='labels."io.kubernetes'
for component in kube-apiserver kube-controller-manager kube-scheduler kube-proxy coredns haproxy; do
  pod=$component
  [ "$pod" != haproxy ] || pod=api-balancer
  filter="$label.pod.namespace\"==kube-system,$label.container.name\"==$component,$label.pod.name\"~=\"^$pod-\""
  containers=$(ask containers ls "$filter") || exit
  echo "$containers" | while read -r id image _; do
    case $running in *"$id"*) ;; *) continue ;; esac
    digest=$(echo "$images" | while read -r name _ digest _; do [ "$name" != "$image" ] || echo "$digest"; done)
    echo "$component $image $digest"
  done
done
