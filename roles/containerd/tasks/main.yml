- name: Create containerd's folders
  file:
    path: "{{ item }}"
    state: directory
  loop:
    - "{{ runtime.links }}"
    - "{{ runtime.registries }}"
    - "{{ runtime.drop_ins }}"
    - /etc/cni/net.d
    - "/etc/systemd/system/{{ cri.unit }}.service.d"

- name: Link containerd and {{ cri.oci }}
  file:
    path: "{{ runtime.links }}/{{ item.key }}"
    src: "{{ item.value }}"
    state: link
    force: true
  loop: "{{ files.containerd | combine(files[cri.oci]) | dict2items | rejectattr('key', 'eq', runtime.shim) | list }}"
  notify: Restart containerd

- when: files.crictl.crictl is defined
  block:
    - name: Link crictl
      file:
        path: "{{ runtime.crictl.link }}"
        src: "{{ files.crictl.crictl }}"
        state: link
        force: true

    - name: Tell crictl where containerd is
      copy:
        dest: "{{ runtime.crictl.settings }}"
        content: |
          # Managed by provision.
          runtime-endpoint: {{ cri.endpoint }}
        mode: "0644"

# A daemon cannot start a newer shim (containerd#13763), so each keeps the one that it was started with.
- name: Tell containerd where its shim is
  copy:
    dest: "/etc/systemd/system/{{ cri.unit }}.service.d/00-provision-shim.conf"
    content: |
      # Managed by provision.
      [Service]
      Environment=PATH={{ files.containerd[runtime.shim] | dirname }}{{ ':' ~ runtime.links if runtime.is_second else '' }}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    mode: "0644"
  notify: "{{ [] if files.containerd[runtime.shim] == runtime.linked_shim else ['Restart containerd'] }}"

- name: Configure containerd
  copy:
    content: "{{ runtime.config }}"
    dest: "{{ runtime.settings }}"
    mode: "0600"
  notify: Restart containerd

- name: Install containerd's unit
  template:
    src: containerd.service.j2
    dest: "/etc/systemd/system/{{ cri.unit }}.service"
    mode: "0644"
  notify: Restart containerd

- meta: flush_handlers

# Only now, since a daemon that was started without the drop-in runs what this link leads to.
- name: Link the shim
  file:
    path: "{{ runtime.links }}/{{ runtime.shim }}"
    src: "{{ files.containerd[runtime.shim] }}"
    state: link
    force: true

- name: Run containerd
  systemd:
    name: "{{ cri.unit }}"
    state: started
    enabled: true
