- name: Reload NetworkManager
  shell: if systemctl --quiet is-active NetworkManager; then systemctl reload NetworkManager; fi

# Before version 244 it has no such verb, and reads the file at its next start.
- name: Reload systemd-networkd
  shell: if systemctl --quiet is-active systemd-networkd && networkctl --help | grep -qw reload; then networkctl reload; fi

- name: Reload systemd
  command: systemctl daemon-reload
