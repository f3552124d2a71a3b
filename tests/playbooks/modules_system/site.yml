- hosts: all
  become: true
  vars:
    compared: name enabled state ping opts fstab cache_updated stdout_lines
    facts: >-
      system kernel architecture machine userspace_bits distribution distribution_version distribution_major_version
      distribution_release os_family pkg_mgr service_mgr selinux apparmor fips lsb dns user_id user_uid user_dir
      user_shell processor_count processor_cores processor_vcpus processor_nproc processor_threads_per_core memtotal_mb
      all_ipv4_addresses virtualization_type virtualization_role ansible_local hostname nodename
    also:
      - "{{ dict(facts.split() | zip(facts.split() | map('extract', ansible_facts))) }}"
      - "{{ [ansible_eth0.ipv4, ansible_default_ipv4.keys() | sort, ansible_interfaces | sort, ansible_date_time.date, ansible_env.HOME] }}"
      - "{{ ['ssh.service', 'cron.service', 'getty@.service', 'ssh'] | map('extract', services) | list }}"
      - "{{ [packages.hello[0].version, packages.hello[0].source, 'tree' in ansible_facts.packages] }}"
      - "{{ [r_unit.status.Id, r_unit.status.FragmentPath, filtered.ansible_facts] }}"
  tasks:
    - {ping: {}, register: r_ping}
    - {setup: {filter: ansible_os_*, gather_subset: ["!all"]}, register: filtered}
    - {hostname: {name: renamed}, register: r_hostname}
    - community.general.timezone: {name: Asia/Tokyo}
    - ansible.posix.mount: {path: /srv/memory, src: tmpfs, fstype: tmpfs, opts: size=1m, state: mounted}
      register: r_mount
    - ansible.posix.mount: {path: /srv/memory, src: tmpfs, fstype: tmpfs, opts: size=2m, state: mounted}
    - {command: findmnt -no SIZE /srv/memory, register: r_size}
    - {systemd: {name: cron, state: stopped, enabled: false}, register: r_unit}
    - apt: {name: ["hello=2*", "dpkg>=1.0"], policy_rc_d: 101}
    - apt: {name: hello, state: latest}
    - apt: {upgrade: dist, autoremove: true}
    - package_facts:
    - service_facts:
    - template: {src: results.j2, dest: /srv/results}
    # A lab host keeps the boot id that Ansible would wait on.
    - reboot: {boot_time_command: "cut -d ' ' -f 22 /proc/1/stat", reboot_timeout: 60}
      when: r_hostname is changed
