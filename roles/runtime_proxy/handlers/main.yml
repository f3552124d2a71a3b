# On a new node there is no unit yet.
- name: Restart the runtime
  shell: |
    systemctl daemon-reload || exit
    ! systemctl --quiet is-active {{ proxy.unit }} || systemctl restart {{ proxy.unit }}
