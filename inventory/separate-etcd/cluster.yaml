# etcd on hosts of its own, a private network behind a bastion, and your own API balancer.
apiVersion: provision/v1
name: separate-etcd
kubernetes:
  version: 1.36.5
  api:
    endpoint: api.example.org:6443
    sans: [203.0.113.20]
  apiserver:
    extra_args:
      event-ttl: 4h
inventory: hosts.yaml
network:
  pods: 10.244.0.0/16
  services: 10.96.0.0/16
  encapsulation: vxlan
certificates:
  validity: 180d
  renew_before: 45d
# To install without the internet, name a bundle (docs/bundles.md):
# artifacts: {bundle: ./bundle}
