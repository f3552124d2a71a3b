- set_fact: {seen: "{{ seen + [role_name, role_path | basename, flavour, package, in_inventory] }}"}
  changed_when: true
  notify: restart
- meta: end_role
  when: flavour == 'plain'
- set_fact: {seen: "{{ seen + ['after end_role'] }}"}
