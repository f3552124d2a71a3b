# Three control planes, which also run etcd, and three workers. Any one host may fail.
# Each node balances over the API servers itself, so no outside balancer is needed.
apiVersion: provision/v1
name: ha
kubernetes:
  version: 1.36.5
  kubelet:
    config:
      maxPods: 150
inventory: hosts.ini
ssh:
  user: ops
# To install without the internet, name a bundle (docs/bundles.md):
# artifacts: {bundle: ./bundle}
