- name: Create containerd's folders
  file:
    path: "{{ item }}"
    state: directory
  loop: [/etc/containerd/certs.d, /etc/cni/net.d]

- name: Link containerd and {{ cri.oci }}
  file:
    path: "/usr/local/bin/{{ item.key }}"
    src: "{{ item.value }}"
    state: link
    force: true
  loop: "{{ files.containerd | combine(files[cri.oci]) | dict2items }}"
  notify: Restart containerd

- name: Configure containerd
  template:
    src: config.toml.j2
    dest: /etc/containerd/config.toml
    mode: "0600"
  notify: Restart containerd

- name: Install containerd's unit
  copy:
    src: containerd.service
    dest: /etc/systemd/system/containerd.service
    mode: "0644"
  notify: Restart containerd

- meta: flush_handlers

- name: Run containerd
  systemd:
    name: containerd
    state: started
    enabled: true
