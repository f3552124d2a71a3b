- name: Restart the image socket
  systemd:
    name: provision-images.socket
    state: restarted

- name: Restart CRI-O
  systemd:
    name: crio
    state: restarted
