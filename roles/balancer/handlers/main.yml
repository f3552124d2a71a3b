# HAProxy's master is process 1 of its container. On this signal it keeps its connections.
- name: Reload the balancer
  shell: |
    for file in $(grep -lsxz PROVISION_POD=api-balancer /proc/[0-9]*/environ); do
      process=${file%/environ}
      if grep -qs '^NSpid:.*[[:space:]]1$' "$process/status"; then kill -USR2 "${process#/proc/}"; fi
    done
