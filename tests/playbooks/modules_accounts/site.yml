- hosts: all
  become: true
  gather_facts: false
  vars:
    compared: name uid gid group groups home shell comment system append keyfile ssh_key_file password stdout_lines
    also: ["{{ getent_passwd }}", "{{ ansible_facts.getent_group }}"]
    one: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA
    two: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBB two
  tasks:
    - group: {name: team, gid: 2000}
      register: r_group
    - user:
        name: app
        groups: [team, adm]
        comment: An application
        shell: /bin/bash
        password: $6$salt$notarealhash
        expires: 2000000000
        password_expire_max: 90
        generate_ssh_key: true
        ssh_key_type: ed25519
        ssh_key_passphrase: a long phrase
      register: r_new
    - user: {name: team, system: true, create_home: false, home: /var/empty}
      register: r_system
    - user: {name: games, home: /srv/homes/games, groups: team, append: true, password_lock: true}
      register: r_changed
    - user: {name: news, state: absent}
      register: r_removed
    - ansible.posix.authorized_key: {user: app, key: "{{ one }}\n{{ two }}", key_options: 'no-pty,command="echo a"'}
      register: r_keys
    - ansible.posix.authorized_key: {user: games, key: "{{ two }}", exclusive: true}
    - getent: {database: passwd, key: app}
    - getent: {database: group, key: nothing, fail_key: false}
    - shell: |
        ssh-keygen -y -P 'a long phrase' -f ~app/.ssh/id_ed25519 | cut -d' ' -f1,3-
        ssh-keygen -y -P '' -f ~app/.ssh/id_ed25519 2>/dev/null || echo locked
        stat -c '%U %G %a' ~app/.ssh/id_ed25519*
      register: r_key
    - template: {src: results.j2, dest: /srv/results}
