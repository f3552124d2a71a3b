- name: Create the folder of the SELinux module
  file:
    path: /etc/provision
    state: directory

# The system's policy knows these programs only in /usr/bin and /usr/local/bin, where ours are links.
- name: Tell SELinux where the runtime is
  copy:
    dest: /etc/provision/provision.cil
    content: |
      ; Managed by provision.
      (filecon "/opt/provision/bin/[^/]+/(containerd.*|crio.*|runc|crun)" file
        (system_u object_r container_runtime_exec_t ((s0) (s0))))
    mode: "0644"
  when: selinux.has_policy
  notify: Load the SELinux module

- name: Make SELinux permissive at boot
  lineinfile:
    path: /etc/selinux/config
    regexp: ^SELINUX=
    line: SELINUX=permissive
  when: selinux.relaxes

- name: Make SELinux permissive
  command: setenforce 0
  when: selinux.relaxes and selinux.enforces
