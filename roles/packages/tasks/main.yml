- name: Install the packages that the host lacks
  apt:
    name: "{{ packages.names }}"
    install_recommends: false
  when: not packages.is_dnf

- name: Install the packages that the host lacks
  dnf:
    name: "{{ packages.names }}"
    install_weak_deps: false
  when: packages.is_dnf
