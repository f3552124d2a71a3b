- name: Create the balancer's folder
  file:
    path: /etc/kubernetes/api-balancer
    state: directory
    mode: "0755"

- name: List the API servers
  template:
    src: haproxy.cfg.j2
    dest: /etc/kubernetes/api-balancer/haproxy.cfg
    mode: "0644"
  notify: Reload the balancer

- name: Run the balancer
  template:
    src: api-balancer.yaml.j2
    dest: /etc/kubernetes/manifests/api-balancer.yaml
    mode: "0600"
  when: not balancer.only_servers
