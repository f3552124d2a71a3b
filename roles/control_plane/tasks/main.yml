- name: Install the script that sees a static pod through a restart
  copy:
    src: retire-static-pod.sh
    dest: /usr/local/libexec/provision/retire-static-pod
    mode: "0755"

- name: Create the folder of the API server's files
  file:
    path: "{{ api_server.folder }}"
    state: directory
  when: api_server.files | length > 0

# The manifest holds their hash, so it changes with them, and is put back with them.
- name: Give the API server its files
  copy:
    dest: "{{ item.key }}"
    content: "{{ item.value }}"
    mode: "0600"
  loop: "{{ api_server.files | dict2items }}"
  loop_control:
    label: "{{ item.key }}"
  vars:
    provision_users_content: true
  notify: Restart the API server

# kubeadm writes the text of these three. The kubelet replaces a pod when its manifest changes.
# An upgrade gives the API server's first, and the others later.
- name: Run the API server
  copy:
    dest: /etc/kubernetes/manifests/kube-apiserver.yaml
    content: "{{ manifests['kube-apiserver'] }}"
    mode: "0600"
  when: "'kube-apiserver' in manifests"
  notify: Restart the API server

- name: Run the controller manager
  copy:
    dest: /etc/kubernetes/manifests/kube-controller-manager.yaml
    content: "{{ manifests['kube-controller-manager'] }}"
    mode: "0600"
  when: "'kube-controller-manager' in manifests"
  notify: Restart the controller manager

- name: Run the scheduler
  copy:
    dest: /etc/kubernetes/manifests/kube-scheduler.yaml
    content: "{{ manifests['kube-scheduler'] }}"
    mode: "0600"
  when: "'kube-scheduler' in manifests"
  notify: Restart the scheduler

- meta: flush_handlers

- name: Remove the files that the API server no longer reads
  file:
    path: "{{ item }}"
    state: absent
  loop: "{{ api_server.unused }}"
