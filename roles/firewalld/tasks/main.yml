- name: Create firewalld's folders
  file:
    path: "{{ item }}"
    state: directory
  loop: [/etc/firewalld/policies, /etc/firewalld/zones]

# firewalld 2 applies no policy between two devices that are in no zone, as the pod network's are.
- name: Give the pods a zone
  template:
    src: zone.xml.j2
    dest: /etc/firewalld/zones/provision.xml
    mode: "0644"
  when: sources is not none
  notify: Put the policies in force

- name: Open the firewall
  template:
    src: policy.xml.j2
    dest: "/etc/firewalld/policies/{{ item.name }}.xml"
    mode: "0644"
  loop: "{{ policies }}"
  loop_control:
    label: "{{ item.name }}"
  notify: Put the policies in force
