# The links come first, since they are how a reset knows that the rest is ours.
- name: Link CRI-O and its helpers
  file:
    path: "/usr/local/bin/{{ item.key }}"
    src: "{{ item.value }}"
    state: link
    force: true
  loop: "{{ files['cri-o'] | combine(files[cri.oci]) | dict2items }}"
  notify: Restart CRI-O

- name: Create CRI-O's folders
  file:
    path: "{{ item }}"
    state: directory
  loop:
    - /etc/crio/crio.conf.d
    - /etc/containers/registries.conf.d
    - /etc/cni/net.d
    - /usr/local/libexec/provision

- name: Link crictl
  file:
    path: /usr/local/bin/crictl
    src: "{{ files.crictl.crictl }}"
    state: link
    force: true

- name: Tell crictl where CRI-O is
  copy:
    dest: /etc/crictl.yaml
    content: |
      # Managed by provision.
      runtime-endpoint: {{ cri.endpoint }}
    mode: "0644"

# CRI-O reads this file and the next at each pull.
- name: Give CRI-O the logins
  copy:
    dest: /etc/crio/provision-auth.json
    content: "{{ runtime.logins | to_json }}\n"
    mode: "0600"
  diff: false

- name: Let CRI-O run unsigned images
  copy:
    src: policy.json
    dest: /etc/crio/provision-policy.json
    mode: "0644"

- name: Tell CRI-O about the registries
  copy:
    dest: /etc/containers/registries.conf.d/provision.conf
    content: "{{ runtime.registries }}"
    mode: "0644"
  notify: Restart CRI-O

- name: Keep containers within what the host may give them
  template:
    src: oci-runtime.sh.j2
    dest: /usr/local/libexec/provision/oci-runtime
    mode: "0755"
  when: runtime.restrict_oom_score

- name: Configure CRI-O
  template:
    src: crio.conf.j2
    dest: /etc/crio/crio.conf.d/10-provision.conf
    mode: "0644"
  notify: Restart CRI-O

- name: Give CRI-O the handlers and your settings
  copy:
    dest: /etc/crio/crio.conf.d/15-provision-settings.conf
    content: "{{ runtime.config }}"
    mode: "0600"
  when: runtime.config is not none
  notify: Restart CRI-O

- name: Take the handlers and your settings from CRI-O
  file:
    path: /etc/crio/crio.conf.d/15-provision-settings.conf
    state: absent
  when: runtime.config is none
  notify: Restart CRI-O

- name: Install the store's scripts
  copy:
    src: "{{ item }}.sh"
    dest: "/usr/local/libexec/provision/{{ item }}"
    mode: "0755"
  loop: [serve-image, declare-images]

- name: Install the unit that serves an image
  copy:
    src: provision-images@.service
    dest: /etc/systemd/system/provision-images@.service
    mode: "0644"

- name: Install the image socket
  copy:
    src: provision-images.socket
    dest: /etc/systemd/system/provision-images.socket
    mode: "0644"
  notify: Restart the image socket

- name: Install CRI-O's unit
  copy:
    src: crio.service
    dest: /etc/systemd/system/crio.service
    mode: "0644"
  notify: Restart CRI-O

- meta: flush_handlers

- name: Run CRI-O
  systemd:
    name: "{{ item }}"
    state: started
    enabled: true
  loop: [provision-images.socket, crio]
