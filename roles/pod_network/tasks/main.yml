- name: Create the pod network's folder
  file:
    path: /etc/provision
    state: directory

# Reset reads it, also where the cluster's file has changed since.
- name: Record the pod network
  copy:
    dest: /etc/provision/network
    content: |
      # Managed by provision.
      format=1
      plugin={{ network.plugin }}
      pods={{ network.pods }}
      pods6={{ network.pods_ipv6 }}
    mode: "0644"
