ansible_user: ops
ansible_host: "{{ ip }}"
