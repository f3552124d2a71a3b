- name: Create the cluster's folders
  file:
    path: "{{ item }}"
    state: directory
  loop: [/etc/kubernetes/manifests, /usr/local/libexec/provision]

- name: Create the folders of our units' drop-ins
  file:
    path: "/etc/systemd/system/{{ item }}.service.d"
    state: directory
  loop: ["{{ cri.unit }}", kubelet, provision-]

# A drop-in for all services outranks a unit's own file, and of drop-ins the last by name counts.
- name: Keep the usual umask, which pods that are not root need
  copy:
    dest: "/etc/systemd/system/{{ item }}.service.d/~provision.conf"
    content: |
      # Managed by provision.
      [Service]
      UMask=0022
    mode: "0644"
  loop: ["{{ cri.unit }}", kubelet, provision-]
  notify: Reload systemd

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

- name: Keep NetworkManager off the pod network's devices
  copy:
    dest: /etc/NetworkManager/conf.d/provision.conf
    content: |
      # Managed by provision.
      [keyfile]
      unmanaged-devices+=interface-name:{{ host.devices | join(';interface-name:') }}
    mode: "0644"
  when: host.has_network_manager and host.devices | length > 0
  notify: Reload NetworkManager

- name: Create systemd-networkd's folders
  file:
    path: "{{ item }}"
    state: directory
  loop: [/etc/systemd/network, /etc/systemd/networkd.conf.d]
  when: host.has_networkd

# It is read at networkd's next start, which is when the routes would go.
- name: Keep systemd-networkd from removing the pod network's routes
  copy:
    dest: /etc/systemd/networkd.conf.d/provision.conf
    content: |
      # Managed by provision.
      [Network]
      ManageForeignRoutes=no
      ManageForeignRoutingPolicyRules=no
    mode: "0644"
  when: host.has_networkd

# A device gets the first file that matches it, and the owner's may match any Ethernet device.
- name: Keep systemd-networkd off the pod network's devices
  copy:
    dest: /etc/systemd/network/00-provision.network
    content: |
      # Managed by provision.
      [Match]
      Name={{ host.devices | join(' ') }}

      [Link]
      Unmanaged=yes
    mode: "0644"
  when: host.has_networkd and host.devices | length > 0
  notify: Reload systemd-networkd

- when: host.forbid_swap
  block:
    - name: Create the folder of swap units' drop-ins
      file:
        path: /etc/systemd/system/swap.d
        state: directory

    # Also the units that a device or another target starts, such as zram's.
    - name: Keep every swap unit from starting
      copy:
        dest: /etc/systemd/system/swap.d/provision.conf
        content: |
          # Managed by provision.
          [Unit]
          ConditionPathExists=!/etc/systemd/system/swap.d/provision.conf
        mode: "0644"
      notify: Reload systemd

    # Masking the target leaves fstab as its owner wrote it.
    - name: Keep swap off at boot
      systemd:
        name: swap.target
        masked: true

    - meta: flush_handlers

    - name: Switch swap off
      command: swapoff --all
      when: host.swap

- when: host.allow_swap_again
  block:
    - name: Allow swap at boot
      systemd:
        name: swap.target
        masked: false

    - name: Let swap units start
      file:
        path: /etc/systemd/system/swap.d/provision.conf
        state: absent
      notify: Reload systemd
