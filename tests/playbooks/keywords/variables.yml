- name: Variables and roles
  hosts: node2
  vars: {in_play: play, beaten_by_file: play, by_role_vars: play, by_defaults: play}
  vars_files:
    - vars/common.yml
    - ["vars/{{ ansible_distribution }}-0.yml", "vars/{{ ansible_os_family }}.yml"]
  collections: [acme.tools]
  pre_tasks:
    - set_fact: {seen: "{{ seen + ['pre', level, in_file, beaten_by_file, by_family, from_import, only_default, by_role_vars, by_defaults] }}"}
      changed_when: true
      notify: of the play
  roles:
    - app
    - app
    - {role: app, flavour: inline}
    - {role: app, vars: {flavour: keyword}, tags: [app]}
    - {role: app, flavour: never, when: false}
    - {role: app, flavour: tagged, tags: never}
    - acme.tools.packed
    - packed
  tasks:
    - set_fact: {seen: "{{ seen + ['tasks', flavour, hidden | default('not yet'), role_name | default('no role'), playbook_dir | basename, ansible_version.major, ansible_check_mode, ansible_play_name] }}"}
    - include_role: {name: extra, tasks_from: other, apply: {vars: {applied: applied}}}
      vars: {flavour: "include {{ item }}"}
      loop: [1, 2]
    - set_fact: {seen: "{{ seen + [hidden | default('still hidden')] }}"}
    - include_role: {name: extra, public: true}
    - set_fact: {seen: "{{ seen + [hidden] }}"}
    - import_role: {name: base}
      vars: {given: import}
    - include_vars: {dir: vars, name: folder}
    - include_vars: common.yml
    - set_fact: {"named_{{ in_play }}": "{{ folder.by_family }}", cacheable: true}
    - set_fact: {seen: "{{ seen + [named_play, beaten_by_file, ansible_facts.named_play, ansible_facts.os_family] }}"}
      vars: {beaten_by_file: task}
  post_tasks:
    - set_fact: {seen: "{{ seen + ['post'] }}"}
      changed_when: true
      notify: ["app : restart", topic]
  handlers:
    - name: of the play
      set_fact: {seen: "{{ seen + ['handler of the play'] }}"}
      listen: topic
    - name: listener
      include_tasks: tasks/note.yml
      vars: {note: included by a handler}
      listen: [topic]
