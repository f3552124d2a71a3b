- hosts: all
  become: true
  gather_facts: false
  vars:
    compared: msg found rc jobs envs change_count stdout_lines
  tasks:
    - lineinfile: {path: /srv/t/lines, regexp: '^(?!#)UseDNS\s', line: UseDNS no, backup: true}
      register: r_replaced
    - lineinfile: {path: /srv/t/lines, regexp: '^#?(Port) \d+$', line: '\1 2222', backrefs: true}
      register: r_backrefs
    - blockinfile: {path: /srv/t/block, block: "one\ntwo", insertafter: ^a, append_newline: true, mode: "0600"}
      register: r_block
    - replace: {path: /srv/t/replace, regexp: '^x=(\d)$', replace: 'y=\1', after: '\[one\]', before: '\[two\]'}
      register: r_replace
    - community.general.ini_file: {path: /srv/t/ini, section: "{{ item }}", option: k, values: ["2", "3"]}
      loop: [a, c]
      register: r_ini
    - community.general.pamd: {name: su, type: session, control: optional, module_path: pam_mail.so, state: absent}
      register: r_pamd
    - cron: {name: nightly, user: ops, hour: "2", minute: "5", job: "true"}
      register: r_cron
    - cron: {name: MAILTO, env: true, job: root, cron_file: app, user: root}
      register: r_cron_file
    - ansible.posix.sysctl: {name: net.ipv4.ip_default_ttl, value: "65", sysctl_file: /srv/t/sysctl, reload: false}
    - shell: grep -v Updated /etc/pam.d/su; crontab -u ops -l
      register: r_rest
    - template: {src: results.j2, dest: /srv/results}
