- import_playbook: variables.yml
  vars: {from_import: imported}
- import_playbook: flow.yml
- import_playbook: hosts.yml

- name: Write what each host has seen
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - copy: {dest: /etc/seen, content: "{{ seen | join('\n') }}\n", mode: "0644"}
