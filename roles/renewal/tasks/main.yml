- name: Link kubeadm, with which the timer signs
  file:
    path: /usr/local/bin/kubeadm
    src: "{{ files.kubeadm.kubeadm }}"
    state: link
    force: true
  when: renewal.lacks_kubeadm

- when: renewal.enabled
  block:
    - name: Create the folders of the renewal script and its settings
      file:
        path: "{{ item }}"
        state: directory
      loop: [/usr/local/libexec/provision, /etc/provision]

    - name: Install the renewal script's rules
      copy:
        src: renewal-rules.sh
        dest: /usr/local/libexec/provision/renewal-rules
        mode: "0644"

    - name: Install the renewal script
      copy:
        src: renew-certificates.sh
        dest: /usr/local/libexec/provision/renew-certificates
        mode: "0755"

    - name: Tell the renewal script what to renew
      template:
        src: renewal.conf.j2
        dest: /etc/provision/renewal.conf
        mode: "0644"

    - name: Install the renewal job
      copy:
        src: provision-renewal.service
        dest: /etc/systemd/system/provision-renewal.service
        mode: "0644"
      notify: Restart the renewal timer

    - name: Schedule the renewal job
      template:
        src: provision-renewal.timer.j2
        dest: /etc/systemd/system/provision-renewal.timer
        mode: "0644"
      notify: Restart the renewal timer

    - meta: flush_handlers

    - name: Run the renewal timer
      systemd:
        name: provision-renewal.timer
        state: started
        enabled: true

- when: not renewal.enabled
  block:
    - name: Stop the renewal timer
      systemd:
        name: provision-renewal.timer
        state: stopped
        enabled: false

    - name: Remove the renewal job
      file:
        path: "{{ item }}"
        state: absent
      loop:
        - /etc/systemd/system/provision-renewal.timer
        - /etc/systemd/system/provision-renewal.service
        - /etc/provision/renewal.conf
        - /usr/local/libexec/provision/renew-certificates
        - /usr/local/libexec/provision/renewal-rules
      notify: Forget the renewal job
