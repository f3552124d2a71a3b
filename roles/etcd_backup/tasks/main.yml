- name: Remove the settings that the backup job no longer has
  file:
    path: "/etc/provision/{{ item.key }}"
    state: absent
  loop: "{{ backup.files | dict2items | rejectattr('value') | list }}"
  diff: false

- when: backup.enabled
  block:
    - name: Create the folders of the backup job
      file:
        path: "{{ item }}"
        state: directory
      loop: "{{ ['/usr/local/libexec/provision'] + (['/etc/provision', '/opt/provision/backup'] if backup.tools else []) }}"

    - name: Link the tools of the backup job
      file:
        path: "/opt/provision/backup/{{ item.key }}"
        src: "{{ item.value }}"
        state: link
        force: true
      loop: "{{ backup.tools | dict2items }}"

    - name: Install the backup script
      copy:
        src: etcd-backup.sh
        dest: /usr/local/libexec/provision/etcd-backup
        mode: "0755"

    # No diff, since an earlier secret key is not known as a secret.
    - name: Configure the backup job
      copy:
        dest: "/etc/provision/{{ item.key }}"
        content: "# Managed by provision.\n{{ item.value }}\n"
        mode: "0600"
      loop: "{{ backup.files | dict2items | selectattr('value') | list }}"
      loop_control:
        label: "{{ item.key }}"
      diff: false
      notify: Try the backup job's key and bucket

    - name: Install the backup job
      template:
        src: provision-etcd-backup.service.j2
        dest: /etc/systemd/system/provision-etcd-backup.service
        mode: "0644"
      notify: Restart the backup timer

    - name: Schedule the backup job
      template:
        src: provision-etcd-backup.timer.j2
        dest: /etc/systemd/system/provision-etcd-backup.timer
        mode: "0644"
        validate: sh -c 'systemd-analyze calendar "$0"' {{ backup.schedule | quote }} %s
      notify: Restart the backup timer

    - meta: flush_handlers

    - name: Run the backup timer
      systemd:
        name: provision-etcd-backup.timer
        state: started
        enabled: true

# The snapshots stay.
- when: not backup.enabled
  block:
    - name: Stop the backup timer
      systemd:
        name: provision-etcd-backup.timer
        state: stopped
        enabled: false

    - name: Remove the backup job
      file:
        path: "{{ item }}"
        state: absent
      loop:
        - /etc/systemd/system/provision-etcd-backup.timer
        - /etc/systemd/system/provision-etcd-backup.service
        - /usr/local/libexec/provision/etcd-backup
      notify: Forget the backup job
