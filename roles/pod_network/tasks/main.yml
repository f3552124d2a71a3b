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

- name: Keep NetworkManager off the pod network's devices
  copy:
    dest: /etc/NetworkManager/conf.d/provision.conf
    content: |
      # Managed by provision.
      [keyfile]
      unmanaged-devices+={{ network.unmanaged }}
    mode: "0644"
  when: network.unmanaged != ""
  notify: Reload NetworkManager

- name: Create systemd-networkd's folder
  file:
    path: /etc/systemd/networkd.conf.d
    state: directory
  when: network.keeps_routes

# It is read at networkd's next start, which is when the routes would go.
- name: Keep systemd-networkd from removing the pod network's routes
  copy:
    dest: /etc/systemd/networkd.conf.d/provision.conf
    content: |
      # Managed by provision.
      [Network]
      ManageForeignRoutes=no
      ManageForeignRoutingPolicyRules=no
    mode: "0644"
  when: network.keeps_routes
