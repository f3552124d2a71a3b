- name: Create the pod network's folders
  file:
    path: "{{ item }}"
    state: directory
  loop: [/etc/provision, /etc/cni/net.d]

- name: Install the pod network's script
  copy:
    src: pod-network.sh
    dest: /usr/local/libexec/provision/pod-network
    mode: "0755"

- name: List the other nodes' pod blocks
  template:
    src: pod-network.conf.j2
    dest: /etc/provision/pod-network.conf
    mode: "0644"

- name: Give pods their addresses
  template:
    src: bridge.conflist.j2
    dest: /etc/cni/net.d/10-provision.conflist
    mode: "0644"
