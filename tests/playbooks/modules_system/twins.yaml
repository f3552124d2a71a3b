prepare: |
  printf '# none yet\n' >/etc/fstab
  mkdir -p /etc/ansible/facts.d; printf '[main]\nport=80\n' >/etc/ansible/facts.d/app.fact
