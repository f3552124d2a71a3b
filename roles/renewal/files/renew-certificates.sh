#!/bin/sh
# Managed by provision.
# Renews this host's certificates that are due, and restarts the static pods that read them.
# On a control plane it also approves the serving certificates that kubelets ask for.
# shellcheck disable=SC2154 # the settings come from renewal.conf
set -euf
umask 077
export LC_ALL=C PATH="/usr/local/bin:$PATH"
pods='' nodes=''
# shellcheck source=/dev/null
. /etc/provision/renewal.conf
# shellcheck source=roles/renewal/files/renewal-rules.sh
. /usr/local/libexec/provision/renewal-rules

lock=/run/provision.lock
failure=/var/lib/provision/renewal-failed
replaced=/var/lib/provision/replaced
manifests=/etc/kubernetes/manifests
lease=provision-renewal
# Longer than a restart and its undoing can take.
lease_seconds=900

# An operator's run sees to the certificates itself.
[ ! -e /var/lib/provision/restore.json ] || exit 0
[ ! -e /var/lib/provision/reset ] || exit 0
flock --shared --nonblock "$lock" true || exit 0

work=$(mktemp -d /run/provision-renewal.XXXXXX)
doing='read the certificates' locked='' renewed='' worked='' restarted='' api=''
finish() {
  if [ "$1" != 0 ]; then
    echo "could not $doing" >&2
    echo "1 $(date -u +%Y-%m-%dT%H:%M:%SZ) could not $doing" >"$failure"
  fi
  rm -rf "$work"
  [ -z "$locked" ] || : >"$lock"
}
trap 'finish $?' EXIT
trap 'exit 1' INT TERM

# Tries a command for $1 seconds.
within() {
  deadline=$(($(date +%s) + $1))
  shift
  until "$@"; do
    [ "$(date +%s)" -lt "$deadline" ] || return 1
    sleep 1
  done
}

# Ends with 124 if the server does not answer.
kube_at() {
  server=$1
  shift
  timeout 10 kubectl --kubeconfig /etc/kubernetes/admin.conf --cache-dir "$work/cache" --server "$server" "$@"
}
kube() { kube_at "${api:-$own_api}" "$@"; }
is_ready() { kube_at "$1" get --raw /readyz >/dev/null 2>&1; }

# --- Kubelets' serving certificates

# Approves request $1 only if a member sent it, and it names nothing but what the roster gives that member.
approve() {
  spec=$(kube get csr "$1" -o 'jsonpath={.spec.request} {.spec.signerName} {.spec.username}') || return 0
  printf '%s\n' "$nodes" | while read -r member allowed; do
    [ "${spec#* }" = "kubernetes.io/kubelet-serving system:node:$member" ] || continue
    # shellcheck disable=SC2086
    if asks_only_for "$(echo "${spec%% *}" | base64 -d)" $allowed; then
      kube certificate approve "$1" || true
    else
      echo "left $1 pending: it asks for more than the name and addresses of $member"
    fi
  done
}

# With the API down there is nobody to sign, and `status` says so already.
approve_pending() {
  [ -n "$nodes" ] || return 0
  pending='{{range .items}}{{if not .status.conditions}}{{println .metadata.name}}{{end}}{{end}}'
  for request in $(kube get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving \
    -o "go-template=$pending" | grep -x '[a-z0-9][a-z0-9.-]*'); do
    approve "$request"
  done
}

# --- This host's certificates

certificates_in() {
  case $1 in
  *.conf) sed -n 's/^ *client-certificate-data: //p' "$1" | base64 -d ;;
  *) cat "$1" ;;
  esac
}
first() { sed '/^-----END/q'; }

# Prints the end of a certificate as YYYYMMDDHHMMSS. DER holds both of its dates as text, side by side.
end_of() {
  certificates_in "$1" | first | grep -v '^-----' | base64 -d | tr -c 0-9Z . |
    grep -oE '[0-9]{12}Z\.\.([0-9]{2})?[0-9]{12}Z' | sed 's/.*\.//; s/Z//; s/^.\{12\}$/20&/; q' | grep .
}

# Prints "FILE AUTHORITY" for each.
list_due() {
  limit=$(date -u -d "+$margin seconds" +%Y%m%d%H%M%S)
  printf '%s\n' "$leaves" | while read -r file authority; do
    end=$(end_of "$file") || { echo "$file holds no certificate" >&2 && exit 1; }
    [ "$end" -gt "$limit" ] || echo "$file $authority"
  done
}

# Replaces file $1 with standard input, and gives it mode $2.
put() {
  new=${1%/*}/.${1##*/}.new
  cat >"$new"
  chmod "$2" "$new"
  sync -d "$new"
  mv -T "$new" "$1"
}

# kubeadm copies the names and uses of the old certificate, so any one can pass for the API server's.
renew() {
  file=$1 authority=$2 folder=$work/pki
  mkdir -p "$folder"
  first <"$authority.crt" >"$folder/ca.crt"
  cp "$authority.key" "$folder/ca.key"
  certificates_in "$file" | first >"$folder/apiserver.crt"
  rm -f "$folder/apiserver.key"
  kubeadm certs renew apiserver --config "$work/kubeadm.yaml" >/dev/null
  [ -s "$folder/apiserver.key" ]
  case $file in
  *.conf)
    while IFS= read -r line; do
      case $line in
      *client-certificate-data:*) printf '%s: %s\n' "${line%%:*}" "$(base64 -w 0 "$folder/apiserver.crt")" ;;
      *client-key-data:*) printf '%s: %s\n' "${line%%:*}" "$(base64 -w 0 "$folder/apiserver.key")" ;;
      *) printf '%s\n' "$line" ;;
      esac
    done <"$file" >"$work/new"
    put "$file" 600 <"$work/new"
    ;;
  *)
    sed '1,/^-----END/d' "$file" >>"$folder/apiserver.crt"
    # The key first: after a crash between the two, the certificate is still due.
    put "${file%.crt}.key" 600 <"$folder/apiserver.key"
    put "$file" 644 <"$folder/apiserver.crt"
    ;;
  esac
  echo "renewed $file"
}

with_key() { case $1 in *.crt) echo "${1%.crt}.key $1" ;; *) echo "$1" ;; esac }

renew_due() {
  cat >"$work/kubeadm.yaml" <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$address"}
nodeRegistration: {name: "$node", criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
certificatesDir: $work/pki
certificateValidityPeriod: ${validity}s
encryptionAlgorithm: $algorithm
END
  mkdir -p "$replaced"
  while read -r due signer; do
    doing="renew $due"
    # shellcheck disable=SC2046
    cp -p --parents $(with_key "$due") "$replaced"
    renewed="$renewed $(with_key "$due")"
    # A killed run may have kept these for a rollback, which must not bring them back once they have expired.
    for old in $(with_key "$due"); do
      for role in control_plane etcd; do
        rm -rf "/var/lib/provision/previous/$role/files/v1-$(printf %s "$old" | sha256sum | cut -c 1-24)"
      done
    done
    renew "$due" "$signer" </dev/null
  done <"$work/due"
}

etcd_serves() {
  pki=/etc/kubernetes/pki/etcd
  etcdctl --endpoints https://127.0.0.1:2379 --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt \
    --key $pki/healthcheck-client.key --command-timeout 3s get health >/dev/null 2>&1
}

# --- Static pods

# Prints "POD STAMP" for each pod whose manifest is not of the certificates that are there now.
list_stale() {
  printf '%s\n' "$pods" | while read -r pod files; do
    [ -e "$manifests/$pod.yaml" ] || continue
    stamp=sha256-$(for file in $files; do [ ! -e "$file" ] || cat "$file"; done | sha256sum | cut -c 1-16)
    grep -q "value: $stamp\$" "$manifests/$pod.yaml" || echo "$pod $stamp"
  done
}

works() {
  case $1 in
  etcd) etcd_serves ;;
  kube-apiserver) is_ready "$own_api" ;;
  kube-controller-manager) is_healthy_at 10257 ;;
  *) is_healthy_at 10259 ;;
  esac
}
# The controller manager and the scheduler sign their own serving certificates.
is_healthy_at() { kube_at "https://127.0.0.1:$1" --insecure-skip-tls-verify get --raw /healthz >/dev/null 2>&1; }

# The kubelet replaces a pod whose manifest changes.
restamp() {
  sed "/name: PROVISION_CERTIFICATES\$/{n;s/value: .*/value: $2/;}" "$manifests/$1.yaml" >"$work/manifest"
  put "$manifests/$1.yaml" 600 <"$work/manifest"
}

state_of() {
  if is_ready "$1"; then
    echo healthy
  elif [ $? = 124 ] || [ "$1" != "$own_api" ]; then
    echo unknown
  elif grep -qsE ':192B [0-9A-F]+:0000 0A ' /proc/net/tcp /proc/net/tcp6; then # port 6443 listens
    echo unhealthy
  else
    echo stopped
  fi
}

is_spared() {
  # shellcheck disable=SC2046
  may_restart $(for one in $own_api $other_apis; do state_of "$one"; done)
}

# The API refuses a second creation, and a replacement of any version but the one that was read.
take_lease() {
  approve_pending
  seen=$(kube -n kube-system get lease $lease --ignore-not-found \
    -o 'jsonpath={.metadata.resourceVersion} {.spec.holderIdentity} {.spec.acquireTime}') || return
  # shellcheck disable=SC2086
  set -- $seen
  verb=create
  if [ $# != 0 ]; then
    [ "${2-}" = "$node" ] || [ "$(date -d "${3:-@0}" +%s)" -lt $(($(date +%s) - lease_seconds)) ] || return
    verb=replace
  fi
  kube -n kube-system $verb --validate=false -f - >/dev/null <<END
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: $lease, resourceVersion: "${1-}"}
spec: {holderIdentity: "$node", acquireTime: "$(date -u +%Y-%m-%dT%H:%M:%S.000000Z)", leaseDurationSeconds: $lease_seconds}
END
}

# Without a ready API server there is no lease, and no other host is serving.
take_turn() {
  [ "$(state_of "$own_api")" != stopped ] || return 0
  for api in $own_api $other_apis ''; do [ -z "$api" ] || ! is_ready "$api" || break; done
  doing='restart the control plane: another one is still in its turn'
  [ -z "$api" ] || within 600 take_lease
}

# Fails the run. What was serving gets its old certificates back. The lease stays, so that the
# others wait before they try the same.
roll_back() {
  for old in ${worked:+$renewed}; do
    mode=$(stat -c %a "$replaced$old")
    put "$old" "$mode" <"$replaced$old"
  done
  [ -z "$restarted" ] || list_stale | while read -r pod stamp; do restamp "$pod" "$stamp"; done
  exit 1
}

restart_stale() {
  take_turn
  refused=''
  while read -r pod stamp; do
    if [ "$pod" = kube-apiserver ] && ! within 60 is_spared </dev/null; then refused=yes && continue; fi
    echo "restarting $pod"
    restamp "$pod" "$stamp"
    restarted="$restarted $pod"
  done <"$work/stale"
  for pod in $restarted; do
    doing="restart $pod"
    { /usr/local/libexec/provision/retire-static-pod "$pod" && within 180 works "$pod"; } || roll_back
  done
  [ -z "$restarted" ] || echo 'the control plane is back'
  [ -z "$api" ] || kube -n kube-system delete lease $lease --wait=false >/dev/null || true
  doing='restart the API server: no other one is ready'
  [ -z "$refused" ]
}

approve_pending
list_due >"$work/due"
if [ -s "$work/due" ] || [ -n "$(list_stale)" ]; then
  exec 9>>"$lock"
  flock --nonblock 9 || exit 0
  locked=yes
  echo "the renewal timer on $node since $(date -u +%Y-%m-%dT%H:%M:%SZ)" >"$lock"
  # An operator's run may have come and gone meanwhile.
  list_due >"$work/due"
  if [ -s "$work/due" ]; then
    # etcd and the API server take some of their files up at once.
    if grep -q '^/etc/kubernetes/pki/etcd/' "$work/due" && etcd_serves; then worked=etcd; fi
    if [ -e "$manifests/kube-apiserver.yaml" ]; then
      case $(state_of "$own_api") in healthy | unknown) worked="$worked kube-apiserver" ;; esac
    fi
    renew_due
    for component in $worked; do
      doing="reach $component with the new certificates"
      within 60 works "$component" || roll_back
    done
  fi
  list_stale >"$work/stale"
  [ ! -s "$work/stale" ] || restart_stale
fi
[ ! -e "$failure" ] || rm "$failure"
