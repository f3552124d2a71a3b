#!/bin/sh
# Managed by provision.
# etcdctl with this host's client certificate, unless the caller names a certificate or a CA.
named=${ETCDCTL_CACERT:-}${ETCDCTL_CERT:-}${ETCDCTL_KEY:-}
for argument; do
  case ${argument%%=*} in --) break ;; --cacert | --cert | --key) named=yes ;; esac
done
pki=/etc/kubernetes/pki/etcd
[ -n "$named" ] ||
  export ETCDCTL_CACERT=$pki/ca.crt ETCDCTL_CERT=$pki/healthcheck-client.crt ETCDCTL_KEY=$pki/healthcheck-client.key
exec /opt/provision/etcd/etcdctl "$@"
