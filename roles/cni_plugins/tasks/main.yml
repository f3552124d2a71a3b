- name: Create the CNI plugins' folders
  file:
    path: "{{ item }}"
    state: directory
  loop: [/opt/provision/cni, /opt/cni/bin]

- name: Record which CNI plugins are in use
  file:
    path: "/opt/provision/cni/{{ item.key }}"
    src: "{{ item.value }}"
    state: link
    force: true
  loop: "{{ files['cni-plugins'] | dict2items }}"

# A symbolic link would dangle in a pod that mounts the folder, and a write through a hard link
# would damage the original.
- name: Copy the CNI plugins
  copy:
    src: "{{ item.value }}"
    remote_src: true
    dest: "/opt/cni/bin/{{ item.key }}"
    mode: "0755"
  loop: "{{ files['cni-plugins'] | dict2items }}"
  when: item.value not in copied
