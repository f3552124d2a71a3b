- name: Create etcd's folders
  file:
    path: "{{ item }}"
    state: directory
    mode: "0700"
  loop: [/etc/etcd, /var/lib/etcd]

- when: not only_certificates
  block:
    - name: Link etcd
      file:
        path: "/usr/local/bin/{{ item.key }}"
        src: "{{ item.value }}"
        state: link
        force: true
      loop: "{{ files.etcd | default({}) | dict2items | rejectattr('key', 'eq', 'etcdctl') | list }}"
      notify: Restart etcd

    - when: files.etcd.etcdctl is defined
      block:
        - name: Create etcdctl's folder
          file:
            path: /opt/provision/etcd
            state: directory
            mode: "0755"

        - name: Link etcdctl
          file:
            path: /opt/provision/etcd/etcdctl
            src: "{{ files.etcd.etcdctl }}"
            state: link
            force: true

        # A script, since sudo drops variables, and etcdctl refuses a flag beside its variable.
        - name: Give etcdctl its certificate
          copy:
            src: etcdctl.sh
            dest: /usr/local/bin/etcdctl
            mode: "0755"

    # Removed again once the member has data, so later members cause no restart.
    - name: Tell etcd its first peers
      template:
        src: first-start.env.j2
        dest: /etc/etcd/first-start.env
        mode: "0644"
      when: etcd.first_start is not none
      notify: Restart etcd

    - name: Configure etcd
      template:
        src: etcd.conf.j2
        dest: /etc/etcd/etcd.conf
        mode: "0600"
      notify: Restart etcd

    - name: Install etcd's unit
      template:
        src: etcd.service.j2
        dest: /etc/systemd/system/etcd.service
        mode: "0644"
      notify: [Create etcd's user, Restart etcd]

    - name: Remove the settings of an earlier release
      file:
        path: /etc/etcd/etcd.env
        state: absent
      when: has_old_etcd_settings

# etcd reads its CAs only at its start.
- name: Record which CAs etcd trusts
  copy:
    dest: /var/lib/provision/etcd-trust
    content: "{{ etcd_trust }}\n"
    mode: "0644"
  notify: Restart etcd

- meta: flush_handlers

- name: Run etcd
  systemd:
    name: etcd
    state: started
    enabled: true
