- name: Update the system's authorities
  command: "{{ proxy.update }}"
