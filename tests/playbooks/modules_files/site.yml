- hosts: all
  become: true
  gather_facts: false
  vars:
    compared: dest mode owner group uid gid state size checksum rc stdout_lines content encoding matched examined handler
    also:
      - "{{ r_find.results | map(attribute='files') | map('map', attribute='path') | map('sort') | list }}"
      - "{{ looked.results | map(attribute='stat') | map('dict2items') | map('rejectattr', 'key', 'in', varying) | map('items2dict') | list }}"
      - "{{ [r_copy.backup_file is defined, temporary.path is match('/tmp/p.+s$'), temporary.mode, fetched.changed, fetched.checksum] }}"
    varying: [atime, mtime, ctime, inode, dev, version, device_type]
  tasks:
    - file: {path: /srv/t/deep, recurse: true, owner: ops, mode: "u=rwX,g=rX,o="}
      register: r_recurse
    - file: {path: /srv/t/stamp, state: touch, modification_time: "202001020304.05", access_time: preserve}
      register: r_touch
    - file: {path: /srv/t/hard, src: /srv/t/stamp, state: hard}
      register: r_hard
    - file: {path: /srv/t/soft, src: stamp, state: link, mode: "0600"}
      register: r_link
    - copy: {dest: /srv/t/kept, content: "new\n", backup: true}
      register: r_copy
    - copy: {src: tree, dest: /srv/t/, owner: ops, mode: "0640", directory_mode: "0750"}
    - copy: {src: /srv/pack/, dest: /srv/t/remote, remote_src: true, owner: ops}
    - copy: {src: run.sh, dest: /srv/t/new/er/, mode: preserve}
      register: r_preserve
    - template:
        src: options.j2
        dest: /srv/t/options
        lstrip_blocks: true
        variable_start_string: "[["
        variable_end_string: "]]"
        newline_sequence: "\r\n"
      register: r_template
    - stat: {path: "{{ item }}"}
      loop: [/srv/t/kept, /srv/t/soft]
      register: looked
    - find: {paths: /srv/t/deep, recurse: true, file_type: "{{ item[0] }}", contains: "{{ item[1] }}"}
      loop: [[any, ""], [file, "^x$"]]
      register: r_find
    - slurp: {src: /srv/t/tree/sub/b.bin}
      register: r_slurp
    - fetch: {src: /srv/t/kept, dest: fetched}
      register: fetched
    - unarchive: {src: /tmp/pack.tgz, dest: /srv/t/out, remote_src: true, owner: ops, extra_opts: [--strip-components=1]}
      register: r_tar
    - unarchive: {src: /tmp/pack.zip, dest: /srv/t/zip, remote_src: true, exclude: [top/README]}
      register: r_zip
    - script: run.sh 'a b' c creates=/srv/t/ran
      register: r_script
    - raw: echo raw
      register: r_raw
    - command: echo $HOME ~/x $UNSET
      register: r_command
    - command: {cmd: "false", creates: /srv/t/kept}
      register: r_guarded
    - tempfile: {state: directory, prefix: p, suffix: s}
      register: temporary
    - template: {src: results.j2, dest: /srv/results}
