runs: [[--check], [], []]
# Backups, and the line with the time that pamd adds. The playbook records the rest of that file.
ignore: ['~$', '^/etc/pam.d/su$', '^/var/spool/cron/crontabs/ops$']
prepare: |
  mkdir /srv/t && cd /srv/t
  printf '#Port 22\nUseDNS\nlast' >lines
  printf 'a\nz\n' >block
  printf 'x=1\n[one]\nx=2\n[two]\nx=3\n' >replace
  printf '[a]\n;k=0\nj=1\n\n[b]\nk=1\n' >ini
  printf '# mine\nnet.ipv4.ip_forward = 0\n' >sysctl
