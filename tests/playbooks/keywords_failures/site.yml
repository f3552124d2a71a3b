- hosts: all
  gather_facts: false
  tasks:
    - tags: write
      block:
        - {copy: {dest: /home/ops/a, content: a, mode: "0644"}, notify: note}
        - {copy: {dest: /home/ops/b, content: b, mode: "0644"}, become: false}
        - {command: touch /home/ops/loud, tags: loud}
        - {command: touch /home/ops/even-in-check, check_mode: false, become: false}
    - tags: alone
      block:
        - {fail: {}, when: inventory_hostname == 'node3'}
      always:
        - {copy: {dest: /home/ops/left, content: "{{ ansible_play_hosts | join(' ') }}", mode: "0644"}}
        - {meta: flush_handlers}
    - tags: forced
      block:
        - {command: "true", notify: forced}
        - fail: {}
  handlers:
    - {name: note, command: touch /home/ops/noted}
    - {name: forced, command: touch /home/ops/forced}

- hosts: all
  gather_facts: false
  serial: 2
  max_fail_percentage: 49
  tags: share
  tasks:
    - {fail: {}, when: inventory_hostname == 'node2'}
    - command: touch /home/ops/past-the-share

- hosts: all
  gather_facts: false
  any_errors_fatal: true
  tags: fatal
  tasks:
    - {shell: "touch /home/ops/tried; test {{ inventory_hostname }} != node1"}
    - command: touch /home/ops/past-the-fatal
