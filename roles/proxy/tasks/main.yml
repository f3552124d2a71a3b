- name: Create the proxy's folder
  file:
    path: /etc/provision
    state: directory

# The first of the proxy's files to come, and the last to go. A new node changes it, so it restarts nothing.
- name: List what is reached without the proxy
  copy:
    dest: "{{ proxy.record }}"
    content: "# Managed by provision.\n{{ proxy.exemptions }}"
    mode: "0644"
  when: proxy.is_wanted

- name: Create the folder of local CAs
  file:
    path: "{{ proxy.anchors }}"
    state: directory
  when: proxy.ca is not none

- name: Trust the proxy's CA
  copy:
    dest: "{{ proxy.anchors }}/provision-proxy.crt"
    content: "{{ proxy.ca }}"
    mode: "0644"
  when: proxy.ca is not none
  notify: Update the system's authorities

- name: Trust no proxy's CA
  file:
    path: "{{ proxy.anchors }}/provision-proxy.crt"
    state: absent
  when: proxy.ca is none
  notify: Update the system's authorities

- meta: flush_handlers

# On a node, the role runtime_proxy does this.
- name: Forget the proxy
  file:
    path: "{{ proxy.record }}"
    state: absent
  when: not proxy.is_wanted and not proxy.has_runtime
