- name: Set up the shell for the tools
  template:
    src: profile.sh.j2
    dest: /etc/profile.d/provision.sh
    mode: "0644"

- name: Link the tools
  file:
    path: "{{ item.key }}"
    src: "{{ item.value }}"
    state: link
    force: true
  loop: "{{ tools.links | dict2items }}"
  loop_control:
    label: "{{ item.key }}"

- name: Install the completion
  copy:
    src: completion.sh
    dest: /usr/local/libexec/provision/completion
    mode: "0644"
  when: tools.completed | length > 0
