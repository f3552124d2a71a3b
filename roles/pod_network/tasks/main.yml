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
  when: network.plugin != "bridge"

- name: Install the script that keeps pod traffic forwarded
  copy:
    src: forwarding.sh
    dest: /usr/local/libexec/provision/forwarding
    mode: "0755"

- name: List what is forwarded to pods
  copy:
    dest: /etc/provision/forwarding.conf
    content: "{{ network.forwarding }}"
    mode: "0644"

- name: Install the pod network's service
  template:
    src: provision-network.service.j2
    dest: /etc/systemd/system/provision-network.service
    mode: "0644"

- name: Install the pod network's timer
  copy:
    src: provision-network.timer
    dest: /etc/systemd/system/provision-network.timer
    mode: "0644"

- name: Lay the pod network at boot
  systemd:
    name: provision-network.service
    enabled: true

- name: Keep the pod network laid
  systemd:
    name: provision-network.timer
    state: started
    enabled: true
