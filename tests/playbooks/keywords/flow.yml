- name: Loops, blocks and includes
  hosts: db
  gather_facts: false
  module_defaults:
    ansible.builtin.file: {mode: "0700", state: directory}
  environment: {OUTER: outer}
  tasks:
    - file: {path: ~/by-default}
    - action: file path=~/by-action mode=0750
    - file: "{{ arguments }}"
      vars: {arguments: {path: ~/by-map}}
      become: true
      become_user: ops
    - shell: echo $OUTER $INNER $(id -un) {{ item }}
      environment: {INNER: inner}
      become: true
      with_items: [[a], b]
      when: item != 'a'
      register: echoed
      changed_when: false
    - set_fact: {seen: "{{ seen + [echoed.results[0].skipped, echoed.results[1].stdout, echoed.msg, echoed.skipped] }}"}
    - set_fact: {seen: "{{ seen + [ansible_loop.index ~ ansible_loop.last ~ at ~ n ~ ansible_loop.previtem | default('')] }}"}
      loop: [x, y, z]
      loop_control: {extended: true, loop_var: n, index_var: at, label: "{{ at }}", break_when: n == 'y'}
    - {set_fact: {seen: "{{ seen + [item.key ~ item.value] }}"}, with_dict: {a: 1}}
    - {set_fact: {seen: "{{ seen + [item | join] }}"}, with_nested: [[a, b], [1]]}
    - {set_fact: {seen: "{{ seen + [item | join] }}"}, with_together: [[a, b], [1, 2]]}
    - {set_fact: {seen: "{{ seen + [item.0.n ~ item.1] }}"}, with_subelements: [[{n: a, l: [1, 2]}], l]}
    - {set_fact: {seen: "{{ seen + [item] }}"}, with_sequence: start=1 end=2}
    - {set_fact: {seen: "{{ seen + [item | basename] }}"}, with_fileglob: tasks/n*.yml}
    - set_fact: {seen: "{{ seen + [ansible_user, ansible_host, ansible_connection, ansible_port | default('no port')] }}"}
    - {debug: {}, loop: []}
    - {debug: {verbosity: 1}}
    - {command: "false", ignore_errors: true}
    - {command: "false", failed_when: false, check_mode: true}
    - shell: echo >>/tmp/tries; wc -l </tmp/tries
      register: tries
      until: tries.stdout | int is even
      delay: 0
    - block:
        - block:
            - {name: breaks, shell: exit 3}
          always:
            - set_fact: {seen: "{{ seen + ['always'] }}"}
      rescue:
        - set_fact: {seen: "{{ seen + [ansible_failed_task.name, ansible_failed_result.rc, tries.attempts] }}"}
    - {include_tasks: tasks/twice.yml, when: done is undefined, vars: {note: included}}
    - {include_tasks: tasks/twice.yml, when: done is undefined}
    - {import_tasks: tasks/twice.yml, when: not done}
    - {include_tasks: tasks/note.yml, tags: never}
    - {assert: {that: [done, "'always' in seen"]}}
    - pause: {seconds: 0}
      when: false
