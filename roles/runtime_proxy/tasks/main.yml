- when: proxy.is_wanted
  block:
    # Not in the unit, whose settings every user can ask systemd for.
    # No diff, since an earlier password is not known as a secret.
    - name: Give the runtime the proxy
      copy:
        dest: /etc/provision/proxy.env
        content: "# Managed by provision.\n# Authority: {{ proxy.ca }}\n{{ proxy.environment }}"
        mode: "0600"
      diff: false
      notify: Restart the runtime

    - name: Create the folder of the runtime's drop-ins
      file:
        path: "/etc/systemd/system/{{ proxy.unit }}.service.d"
        state: directory

    - name: Make the runtime read the proxy
      copy:
        dest: "/etc/systemd/system/{{ proxy.unit }}.service.d/provision-proxy.conf"
        content: |
          # Managed by provision.
          [Service]
          EnvironmentFile=/etc/provision/proxy.env
          EnvironmentFile=-{{ proxy.record }}
        mode: "0644"
      notify: Restart the runtime

- when: not proxy.is_wanted
  block:
    - name: Take the proxy from the runtime
      file:
        path: "{{ item }}"
        state: absent
      loop:
        - "/etc/systemd/system/{{ proxy.unit }}.service.d/provision-proxy.conf"
        - /etc/provision/proxy.env
      diff: false
      notify: Restart the runtime

    - meta: flush_handlers

    - name: Forget the proxy
      file:
        path: "{{ proxy.record }}"
        state: absent
