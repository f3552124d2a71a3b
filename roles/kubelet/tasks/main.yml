- name: Create the kubelet's folder
  file:
    path: /var/lib/kubelet/pki
    state: directory

- when: not only_certificates
  block:
    - name: Link the command-line tools
      file:
        path: "/usr/local/bin/{{ item.key }}"
        src: "{{ item.value }}"
        state: link
        force: true
      loop: "{{ files.kubeadm | default({}) | combine(files.kubectl | default({})) | dict2items }}"

    - name: Link the kubelet
      file:
        path: /usr/local/bin/kubelet
        src: "{{ files.kubelet.kubelet }}"
        state: link
        force: true
      notify: Restart the kubelet

    - name: Give pods a resolver in place of the host's
      copy:
        dest: "{{ kubelet.resolver_path }}"
        content: "# Managed by provision.\n{{ kubelet.resolver }}"
        mode: "0644"
      when: kubelet.resolver is not none

    - name: Configure the kubelet
      copy:
        dest: /var/lib/kubelet/config.yaml
        content: "{{ kubelet.config }}"
        mode: "0600"
      notify: Restart the kubelet

    - name: Set the kubelet's name and address
      copy:
        dest: /var/lib/kubelet/kubeadm-flags.env
        content: |
          KUBELET_KUBEADM_ARGS="--hostname-override={{ member.name }} --node-ip={{ kubelet.node_ips }}"
        mode: "0644"
      notify: Restart the kubelet

    - name: Install the kubelet's unit
      template:
        src: kubelet.service.j2
        dest: /etc/systemd/system/kubelet.service
        mode: "0600"
      notify: Restart the kubelet

- name: Give the kubelet new certificates
  copy:
    dest: "{{ item.path | replace('-current.pem', '-issued.pem') }}"
    content: "{{ item.text }}"
    mode: "0600"
  loop: "{{ kubelet.credentials.issued }}"
  loop_control:
    label: "{{ item.label }}"
  diff: false
  notify: Restart the kubelet

# The kubelet points these links elsewhere when it renews a certificate itself.
- name: Make those certificates the current ones
  file:
    path: "{{ item.path }}"
    src: "{{ item.path | replace('-current.pem', '-issued.pem') }}"
    state: link
    force: true
  loop: "{{ kubelet.credentials.issued }}"
  loop_control:
    label: "{{ item.label }}"
  notify: Restart the kubelet

- name: Tell the kubelet which CAs to trust
  copy:
    dest: "{{ item.path }}"
    content: "{{ item.text }}"
    mode: "{{ item.mode }}"
  loop: "{{ kubelet.credentials.trust }}"
  loop_control:
    label: "{{ item.label }}"
  diff: false
  notify: Restart the kubelet

# A worker gets these from `kubeadm join`. A control plane's kubelet starts before the API does.
- when: member.control_plane
  block:
    - name: Tell the kubelet where the API is
      copy:
        dest: /etc/kubernetes/kubelet.conf
        content: "{{ kubelet.kubeconfig }}"
        mode: "0600"
      diff: false
      notify: Restart the kubelet

    - name: Tell kubeadm where the runtime is
      copy:
        dest: /var/lib/kubelet/instance-config.yaml
        content: |
          containerRuntimeEndpoint: {{ cri.endpoint }}
        mode: "0644"

- meta: flush_handlers

- name: Start the kubelet at boot
  systemd:
    name: kubelet
    enabled: true

- name: Run the kubelet
  systemd:
    name: kubelet
    state: started
  when: kubelet.has_credentials
