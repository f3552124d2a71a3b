- name: Lockstep and delegation
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - shell: "sleep {{ 0.5 if inventory_hostname == 'node3' else 0 }}; echo {{ inventory_hostname }}"
      register: own
      changed_when: false
    - set_fact: {seen: "{{ seen + ansible_play_hosts | map('extract', hostvars, ['own', 'stdout']) }}"}
    - {command: hostname, run_once: true, register: once}
    - {command: hostname, delegate_to: node3, register: there}
    - lineinfile: {path: /etc/delegated, line: from node1, create: true, mode: "0644"}
      delegate_to: node3
      when: inventory_hostname == 'node1'
    - {stat: {path: /etc/delegated}, register: delegated}
    - {set_fact: {gift: "from {{ inventory_hostname }}"}, delegate_to: node2, delegate_facts: true, run_once: true}
    - group_by: {key: "parity_{{ inventory_hostname[-1] | int % 2 }}"}
    - set_fact: {seen: "{{ seen + [once.stdout, there.stdout, delegated.stat.exists, gift | default('no gift'), hostvars.node2.ansible_os_family] + group_names }}"}
    - block:
        - {fail: {}, when: inventory_hostname == 'node2'}
        - set_fact: {seen: "{{ seen + ['not failed'] }}"}
      rescue:
        - set_fact: {seen: "{{ seen + ['rescued'] }}"}
    - {meta: end_host, when: inventory_hostname == 'node1'}
    - set_fact: {seen: "{{ seen + ['not ended'] }}"}

- name: Batches
  hosts: all
  gather_facts: false
  serial: [1, 100%]
  order: reverse_sorted
  tasks:
    - {set_fact: {batch: "{{ inventory_hostname }} leads {{ ansible_play_batch | join(',') }}"}, run_once: true}
    - set_fact: {seen: "{{ seen + [batch] }}"}

- hosts: parity_1
  gather_facts: false
  strategy: free
  tasks:
    - set_fact: {seen: "{{ seen + ['odd'] }}"}
