- name: Take our NTP servers out
  blockinfile:
    path: "{{ item }}"
    marker: "# {mark} provision's NTP servers"
    state: absent
  loop: "{{ ntp.stale }}"
  notify: Restart the time service

- name: Name the NTP servers
  blockinfile:
    path: "{{ ntp.file }}"
    marker: "# {mark} provision's NTP servers"
    block: "{{ ntp.block }}"
    create: "{{ ntp.creates }}"
    mode: "0644"
  when: ntp.block | length > 0
  notify: Restart the time service

- meta: flush_handlers

- name: Keep the clock in sync
  systemd:
    name: "{{ ntp.unit }}.service"
    enabled: true
    state: started
  when: ntp.is_on
