- name: Create the registries' folders
  file:
    path: "{{ item }}"
    state: directory
  loop: "{{ registries.folders }}"

- name: Describe the registries
  copy:
    dest: "{{ item.path }}"
    content: "{{ item.text }}"
    mode: "0644"
  loop: "{{ registries.files }}"
  loop_control:
    label: "{{ item.path }}"

- name: Remove what is no longer declared
  file:
    path: "{{ item }}"
    state: absent
  loop: "{{ registries.dropped }}"

- name: Remove the folders left empty
  command:
    argv: [rmdir, --ignore-fail-on-non-empty, "{{ item }}"]
  loop: "{{ registries.emptied }}"
