hosts: 3
fails: true
runs:
  - [--check, -t, write]
  - [-t, "write,alone", --skip-tags, loud, -b]
  - [-t, share]
  - [-t, fatal, -l, "node1,node2"]
  - [-t, forced, --force-handlers]
