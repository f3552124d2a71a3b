- name: restart
  set_fact: {seen: "{{ seen + ['restart of app'] }}"}
