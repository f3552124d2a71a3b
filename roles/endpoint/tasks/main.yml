- name: Point the kubelet at the API
  copy:
    dest: /etc/kubernetes/kubelet.conf
    content: "{{ kubeconfig }}"
    mode: "0600"
  diff: false
  notify: Restart the kubelet
