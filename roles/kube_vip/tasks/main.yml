# The script shows that the rest is ours, so it comes first and goes last.
- when: vip is not none
  block:
    - name: Install kube-vip's script
      copy:
        src: kube-vip.sh
        dest: /usr/local/libexec/provision/kube-vip
        mode: "0755"

    - name: Create the folder for kube-vip's record
      file:
        path: /etc/provision
        state: directory

    - name: Record kube-vip's address
      copy:
        dest: /etc/provision/kube-vip.conf
        content: "# Managed by provision.\naddress={{ vip.address }}\n"
        mode: "0644"

    - name: Install the units that restart kube-vip for new credentials
      copy:
        src: "{{ item }}"
        dest: "/etc/systemd/system/{{ item }}"
        mode: "0644"
      loop: [provision-kube-vip.service, provision-kube-vip.path]

    - name: Watch kube-vip's credentials
      systemd:
        name: provision-kube-vip.path
        state: started
        enabled: true

    - name: Run kube-vip
      copy:
        dest: /etc/kubernetes/manifests/kube-vip.yaml
        content: "# Managed by provision.\n{{ vip.manifest }}"
        mode: "0600"
      notify: Restart kube-vip

- when: vip is none
  block:
    - name: Stop kube-vip and release its address
      command: /usr/local/libexec/provision/kube-vip release

    - name: Stop watching kube-vip's credentials
      systemd:
        name: provision-kube-vip.path
        state: stopped
        enabled: false

    - name: Remove kube-vip's files
      file:
        path: "{{ item }}"
        state: absent
      loop:
        - /etc/systemd/system/provision-kube-vip.path
        - /etc/systemd/system/provision-kube-vip.service
        - /etc/provision/kube-vip.conf
      notify: Forget kube-vip's units

    - meta: flush_handlers

    - name: Remove kube-vip's script
      file:
        path: /usr/local/libexec/provision/kube-vip
        state: absent
