- when: backup.enabled
  block:
    - name: Create the folder for the backup script
      file:
        path: /usr/local/libexec/provision
        state: directory

    - name: Install the backup script
      copy:
        src: etcd-backup.sh
        dest: /usr/local/libexec/provision/etcd-backup
        mode: "0755"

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
