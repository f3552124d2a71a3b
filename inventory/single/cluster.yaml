# One host that does everything, with the inventory inline.
apiVersion: provision/v1
name: single
kubernetes:
  version: "1.36"
inventory:
  kube_control_plane:
    hosts:
      node1: {ansible_host: 192.0.2.11}
  kube_node:
    hosts:
      node1:
# To install without the internet, name a bundle (docs/bundles.md):
# artifacts: {bundle: ./bundle}
