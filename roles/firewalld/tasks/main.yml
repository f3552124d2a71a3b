- name: Create firewalld's folder of policies
  file:
    path: /etc/firewalld/policies
    state: directory

- name: Open the firewall
  template:
    src: policy.xml.j2
    dest: "/etc/firewalld/policies/{{ item.name }}.xml"
    mode: "0644"
  loop: "{{ policies }}"
  loop_control:
    label: "{{ item.name }}"
  notify: Reload firewalld
