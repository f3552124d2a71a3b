- name: Restart the time service
  shell: if systemctl --quiet is-active {{ ntp.unit }}.service; then systemctl restart {{ ntp.unit }}.service; fi
