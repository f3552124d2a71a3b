- name: Install the packages that a node needs
  package:
    name: "{{ host.missing_packages }}"
    state: present
  when: host.missing_packages | length > 0

- name: Create the cluster's folders
  file:
    path: "{{ item }}"
    state: directory
  loop: [/etc/kubernetes/manifests, /usr/local/libexec/provision]

- name: Load the kernel modules at boot
  copy:
    dest: /etc/modules-load.d/provision.conf
    content: "{{ host.modules | join('\n') }}\n"
    mode: "0644"
  when: host.own_kernel

- name: Load the kernel modules
  modprobe:
    name: "{{ item }}"
  loop: "{{ host.modules }}"
  when: host.own_kernel

- name: Set the kernel's parameters at boot
  copy:
    dest: /etc/sysctl.d/99-zz-provision.conf
    content: |
      {% for name, value in host.sysctls.items() %}
      {{ name }}={{ value }}
      {% endfor %}
    mode: "0644"

- name: Set the kernel's parameters
  sysctl:
    name: "{{ item.key }}"
    value: "{{ item.value }}"
    sysctl_file: /etc/sysctl.d/99-zz-provision.conf
    sysctl_set: true
    reload: false
  loop: "{{ host.sysctls | dict2items }}"

# Masking the target leaves fstab as its owner wrote it.
- name: Keep swap off at boot
  systemd:
    name: swap.target
    masked: true
  when: host.forbid_swap

- name: Switch swap off
  command: swapoff --all
  when: host.forbid_swap and host.swap
