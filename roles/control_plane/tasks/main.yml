- name: Install the script that sees a static pod through a restart
  copy:
    src: retire-static-pod.sh
    dest: /usr/local/libexec/provision/retire-static-pod
    mode: "0755"

# kubeadm writes the text of these three. The kubelet replaces a pod when its manifest changes.
- name: Run the API server
  copy:
    dest: /etc/kubernetes/manifests/kube-apiserver.yaml
    content: "{{ manifests['kube-apiserver'] }}"
    mode: "0600"
  notify: Restart the API server

- name: Run the controller manager
  copy:
    dest: /etc/kubernetes/manifests/kube-controller-manager.yaml
    content: "{{ manifests['kube-controller-manager'] }}"
    mode: "0600"
  notify: Restart the controller manager

- name: Run the scheduler
  copy:
    dest: /etc/kubernetes/manifests/kube-scheduler.yaml
    content: "{{ manifests['kube-scheduler'] }}"
    mode: "0600"
  notify: Restart the scheduler
