# The releases that provision knows: patches 0 to `last_patch` of each minor. Kubernetes' own binaries
# and images have the release's version. Tests hold every row, and each step between rows, to rules.rs.
format: 1
every_minor:
  runc: 1.4.3
  crun: "1.17"
  cni-plugins: 1.9.1
  haproxy: 3.2.19
  helm: 4.2.4
  age: 1.3.1
  s5cmd: 2.3.0
  kube-network-policies: 1.1.1
minors:
  - minor: "1.32"
    last_patch: 13
    end_of_life: 2026-02-28
    components: {etcd: 3.5.33, containerd: 2.1.9, cri-o: 1.32.12, crictl: 1.32.0, coredns: 1.11.3, pause: "3.10"}
  - minor: "1.33"
    last_patch: 13
    end_of_life: 2026-06-28
    components: {etcd: 3.5.33, containerd: 2.1.9, cri-o: 1.33.9, crictl: 1.33.0, coredns: 1.12.0, pause: "3.10"}
  - minor: "1.34"
    last_patch: 12
    end_of_life: 2026-10-27
    components: {etcd: 3.5.33, containerd: 2.1.9, cri-o: 1.34.11, crictl: 1.34.0, coredns: 1.12.1, pause: 3.10.1}
  - minor: "1.35"
    last_patch: 9
    end_of_life: 2027-02-28
    components: {etcd: 3.6.14, containerd: 2.2.7, cri-o: 1.35.6, crictl: 1.35.0, coredns: 1.12.4, pause: 3.10.1}
  - minor: "1.36"
    last_patch: 5
    end_of_life: 2027-06-28
    components: {etcd: 3.6.14, containerd: 2.3.4, cri-o: 1.36.3, crictl: 1.36.0, coredns: 1.14.2, pause: 3.10.2}
  - minor: "1.37"
    last_patch: 3
    end_of_life: 2027-10-28
    components: {etcd: 3.7.1, containerd: 2.3.4, cri-o: 1.37.0, crictl: 1.37.0, coredns: 1.14.6, pause: 3.10.2}
