- set_fact: {seen: "{{ seen + [flavour, hidden, applied] }}"}
  changed_when: true
  notify: of extra
