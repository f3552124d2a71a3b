- name: Restart the API server
  command: /usr/local/libexec/provision/retire-static-pod kube-apiserver

- name: Restart the controller manager
  command: /usr/local/libexec/provision/retire-static-pod kube-controller-manager

- name: Restart the scheduler
  command: /usr/local/libexec/provision/retire-static-pod kube-scheduler
