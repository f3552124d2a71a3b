- include_vars: "{{ item }}"
  with_first_found: [none.yml, "{{ ansible_facts.os_family }}.yml"]
- include_tasks: "setup-{{ ansible_os_family }}.yml"
