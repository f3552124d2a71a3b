- name: of extra
  set_fact: {seen: "{{ seen + ['handler of extra'] }}"}
