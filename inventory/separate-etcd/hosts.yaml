all:
  hosts:
    # Every other host is reached through this one.
    bastion: {ansible_host: 203.0.113.10, ansible_user: jump}
  children:
    etcd:
      hosts:
        etcd1: {ip: 198.51.100.11}
        etcd2: {ip: 198.51.100.12}
        etcd3: {ip: 198.51.100.13}
    kube_control_plane:
      hosts:
        cp1: {ip: 198.51.100.21}
        cp2: {ip: 198.51.100.22}
    kube_node:
      hosts:
        worker1: {ip: 198.51.100.31}
        worker2: {ip: 198.51.100.32}
      children:
        gpu:
          hosts:
            gpu1: {ip: 198.51.100.41}
