# The defaults of Kubespray (master, August 2026) that the import needs: of the variables that it
# translates, that people often change, that templates refer to, or that the sample inventory sets.
# "Older" marks a variable that master has dropped, with the default that it used to have.
# advice.rs recognises Kubespray's other variables by name; any value of theirs counts as a change.

defaults:
  # The cluster.
  cluster_name: cluster.local
  dns_domain: "{{ cluster_name }}"
  kube_version: 1.36.4
  kube_major_version: "{{ (kube_version | string).split('.')[:2] | join('.') }}"
  serial: 20%

  # Folders, on which other values build.
  bin_dir: /usr/local/bin
  credentials_dir: "{{ inventory_dir }}/credentials"
  kube_config_dir: /etc/kubernetes
  default_kubelet_config_dir: "{{ kube_config_dir }}/dynamic_kubelet_dir"
  kube_cert_dir: "{{ kube_config_dir }}/ssl"
  kube_manifest_dir: "{{ kube_config_dir }}/manifests"
  kube_script_dir: "{{ bin_dir }}/kubernetes-scripts"
  kube_token_dir: "{{ kube_config_dir }}/tokens"
  kubeadm_patches_dir: "{{ kube_config_dir }}/patches"
  local_release_dir: /tmp/releases

  # How Kubespray itself runs.
  allow_unsupported_distribution_setup: false
  download_container: true
  download_run_once: false
  kube_cert_group: kube-cert
  kube_owner: kube
  kubeconfig_localhost: false
  kubectl_localhost: false
  retry_stagger: 5
  unsafe_show_logs: false

  # Download sites. A changed one becomes a mirror of its default.
  dl_k8s_io_url: https://dl.k8s.io
  get_helm_url: https://get.helm.sh
  github_url: https://github.com
  storage_googleapis_url: https://storage.googleapis.com

  # The way to the API. Each node balances for itself, unless a balancer is named.
  kube_apiserver_port: 6443
  loadbalancer_apiserver_healthcheck_port: 8081
  loadbalancer_apiserver_localhost: "{{ loadbalancer_apiserver is undefined }}"
  loadbalancer_apiserver_port: 6443
  loadbalancer_apiserver_type: nginx
  supplementary_addresses_in_ssl_keys: []

  # The whole control plane.
  cloud_provider: ""
  kube_feature_gates: []
  kube_log_level: 2
  kube_profiling: false
  kubeadm_patches: []

  # The API server.
  apiserver_extra_volumes: {}
  event_ttl_duration: 1h0m0s
  kube_api_aggregator_routing: false
  kube_api_runtime_config: []
  kube_apiserver_etcd_compaction_interval: 5m0s
  kube_apiserver_feature_gates: []
  kube_apiserver_node_port_range: 30000-32767
  kube_apiserver_pod_eviction_not_ready_timeout_seconds: 300
  kube_apiserver_pod_eviction_unreachable_timeout_seconds: 300
  kube_apiserver_request_timeout: 1m0s
  kube_kubeadm_apiserver_extra_args: {}
  kubelet_preferred_address_types: InternalDNS,InternalIP,Hostname,ExternalDNS,ExternalIP

  # The controller manager and the scheduler.
  controller_manager_extra_volumes: {}
  kube_controller_feature_gates: []
  kube_controller_manager_bind_address: "::"
  kube_controller_manager_leader_elect_lease_duration: 15s
  kube_controller_manager_leader_elect_renew_deadline: 10s
  kube_controller_node_monitor_grace_period: 40s
  kube_controller_node_monitor_period: 5s
  kube_controller_terminated_pod_gc_threshold: 12500
  kube_kubeadm_controller_extra_args: {}
  kube_kubeadm_scheduler_extra_args: {}
  kube_scheduler_bind_address: "::"
  kube_scheduler_feature_gates: []
  scheduler_extra_volumes: {}

  # Authentication, encryption and auditing.
  authorization_modes: [Node, RBAC]
  kube_api_anonymous_auth: true
  remove_anonymous_access: false
  kube_apiserver_service_account_lookup: true
  kube_apiserver_use_authentication_config_file: false
  kube_apiserver_authentication_config_jwt: []
  kube_oidc_auth: false
  kube_webhook_token_auth: false
  kube_webhook_token_auth_url_skip_tls_verify: false
  kube_encrypt_secret_data: false
  kube_encryption_algorithm: secretbox
  kube_encryption_resources: [secrets]
  kubernetes_audit: false
  audit_log_maxage: 30
  audit_log_maxbackups: 10
  audit_log_maxsize: 100

  # Admission.
  kube_apiserver_admission_control_config_file: false
  kube_apiserver_admission_event_rate_limits: {}
  kube_apiserver_disable_admission_plugins: []
  kube_apiserver_enable_admission_plugins: []
  kube_pod_security_use_default: false
  kube_pod_security_default_audit: restricted
  kube_pod_security_default_audit_version: "v{{ kube_major_version }}"
  kube_pod_security_default_enforce: baseline
  kube_pod_security_default_enforce_version: "v{{ kube_major_version }}"
  kube_pod_security_default_warn: restricted
  kube_pod_security_default_warn_version: "v{{ kube_major_version }}"
  kube_pod_security_exemptions_namespaces: [kube-system]
  kube_pod_security_exemptions_runtime_class_names: []
  kube_pod_security_exemptions_usernames: []

  # Certificates.
  auto_renew_certificates: false
  auto_renew_certificates_systemd_calendar: "Mon *-*-1,2,3,4,5,6,7 03:00:00"
  kube_asymmetric_encryption_algorithm: RSA-2048
  kube_cert_validity_period: 8760h
  kubelet_rotate_server_certificates: false

  # etcd.
  etcd_data_dir: /var/lib/etcd
  etcd_deployment_type: host
  etcd_election_timeout: 5000
  etcd_extra_vars: {}
  etcd_heartbeat_interval: 250

  # The kubelet.
  kube_read_only_port: 0
  kube_resolv_conf: /etc/resolv.conf
  kubelet_authentication_token_webhook: true
  kubelet_authorization_mode_webhook: true
  kubelet_config_extra_args: {}
  kubelet_custom_flags: []
  kubelet_event_record_qps: 50
  kubelet_fail_swap_on: true
  kubelet_feature_gates: []
  kubelet_logfiles_max_nr: 5
  kubelet_logfiles_max_size: 10Mi
  kubelet_max_parallel_image_pulls: 1
  kubelet_max_pods: 110
  kubelet_pod_pids_limit: -1
  kubelet_protect_kernel_defaults: true
  kubelet_rotate_certificates: true
  kubelet_shutdown_grace_period: 60s
  kubelet_shutdown_grace_period_critical_pods: 20s
  kubelet_status_update_frequency: 10s
  kubelet_swap_behavior: LimitedSwap

  # What a node keeps from its pods. The amounts for masters are older.
  eviction_hard: {}
  kubelet_enforce_node_allocatable: '""'
  kube_reserved: false
  kube_cpu_reserved: 100m
  kube_ephemeral_storage_reserved: 500Mi
  kube_memory_reserved: 256Mi
  kube_pid_reserved: 1000
  kube_master_cpu_reserved: 200m
  kube_master_memory_reserved: 512Mi
  system_reserved: false
  system_reserved_cgroups: "/{{ system_reserved_cgroups_for_service_slice }}"
  system_reserved_cgroups_for_service_slice: system.slice
  system_cpu_reserved: 500m
  system_ephemeral_storage_reserved: 500Mi
  system_memory_reserved: 512Mi
  system_pid_reserved: 1000
  system_master_cpu_reserved: 250m
  system_master_memory_reserved: 256Mi

  # The runtime and its registries. `containerd_registries` is older.
  container_manager: containerd
  containerd_registries: {docker.io: "https://registry-1.docker.io"}
  containerd_registries_mirrors:
    - prefix: docker.io
      mirrors: [{host: "https://registry-1.docker.io", capabilities: [pull, resolve], skip_verify: false}]
  containerd_registry_auth: []
  containerd_additional_runtimes: []
  containerd_default_runtime: runc
  containerd_extra_runtime_args: {}
  containerd_storage_dir: /var/lib/containerd
  crio_root: /var/lib/containers/storage
  crio_default_runtime: crun
  crio_registries: []
  crio_registry_auth: []
  crun_enabled: false
  k8s_image_pull_policy: IfNotPresent
  kata_containers_enabled: false

  # Docker, which the sample configures whatever the runtime is.
  docker_bin_dir: /usr/bin
  docker_container_storage_setup: false
  docker_daemon_graph: /var/lib/docker
  docker_dns_servers_strict: false
  docker_iptables_enabled: false
  docker_log_opts: --log-opt max-size=50m --log-opt max-file=5
  docker_registry_mirrors: []
  docker_rpm_keepcache: 1

  # The hosts' clocks and proxies.
  no_proxy_exclude_workers: false
  ntp_enabled: false
  ntp_manage_config: false
  ntp_servers: [0.pool.ntp.org iburst, 1.pool.ntp.org iburst, 2.pool.ntp.org iburst, 3.pool.ntp.org iburst]

  # Ranges. `enable_dual_stack_networks` is the older name of `ipv6_stack`, and still counts.
  enable_dual_stack_networks: false
  ipv4_stack: true
  ipv6_stack: "{{ enable_dual_stack_networks }}"
  kube_network_node_prefix: 24
  kube_network_node_prefix_ipv6: 120
  kube_pods_subnet: 10.233.64.0/18
  kube_pods_subnet_ipv6: fd85:ee78:d8a6:8607::1:0000/112
  kube_service_addresses: 10.233.0.0/18
  kube_service_addresses_ipv6: fd85:ee78:d8a6:8607::1000/116
  kube_service_subnets: "{{ (([kube_service_addresses] if ipv4_stack | bool else []) + ([kube_service_addresses_ipv6] if ipv6_stack | bool else [])) | join(',') }}"

  # The first, third and fourth address of the first Service range.
  kube_apiserver_ip: "{{ kube_service_subnets.split(',')[0] | ipaddr(1) | ipaddr('address') }}"
  skydns_server: "{{ kube_service_subnets.split(',')[0] | ipaddr(3) | ipaddr('address') }}"
  skydns_server_secondary: "{{ kube_service_subnets.split(',')[0] | ipaddr(4) | ipaddr('address') }}"

  # kube-proxy.
  kube_proxy_mode: ipvs
  kube_proxy_nodeport_addresses: []
  kube_proxy_remove: false
  kube_proxy_strict_arp: false

  # Cluster DNS.
  coredns_k8s_external_zone: k8s_external.local
  coredns_external_zones: []
  coredns_replicas: 2
  dns_cpu_requests: 100m
  dns_memory_limit: 300Mi
  dns_memory_requests: 70Mi
  dns_mode: coredns
  enable_dns_autoscaler: true
  enable_coredns_k8s_endpoint_pod_names: false
  enable_coredns_k8s_external: false
  ndots: 2
  resolvconf_mode: host_resolvconf
  upstream_dns_servers: []

  # The DNS cache on each node.
  enable_nodelocaldns: true
  enable_nodelocaldns_secondary: false
  nodelocaldns_bind_metrics_host_ip: false
  nodelocaldns_health_port: 9254
  nodelocaldns_ip: 169.254.25.10
  nodelocaldns_prometheus_port: 9253
  nodelocaldns_second_health_port: 9256
  nodelocaldns_secondary_skew_seconds: 5

  # The pod network: Calico, over VXLAN and without BGP.
  kube_network_plugin: calico
  kube_network_plugin_multus: false
  calico_bpf_enabled: false
  calico_cni_name: k8s-pod-network
  calico_datastore: kdd
  calico_ipip_mode: Never
  calico_network_backend: vxlan
  calico_pool_blocksize: 26
  calico_pool_cidr: "{{ kube_pods_subnet }}"
  calico_vxlan_mode: Always
  calico_vxlan_port: 4789
  calico_vxlan_vni: 4096
  calico_wireguard_enabled: false
  nat_outgoing: true

  # Calico's BGP, Felix and Typha.
  calico_advertise_cluster_ips: false
  calico_advertise_service_external_ips: []
  calico_advertise_service_loadbalancer_ips: []
  global_as_num: 64512
  peer_with_router: false
  calico_feature_detect_override: ""
  calico_felix_chaininsertmode: Insert
  calico_felix_log_severity_screen: Info
  calico_felix_prometheusmetricsenabled: false
  typha_enabled: false
  typha_prometheusmetricsenabled: false
  typha_prometheusmetricsport: 9093
  typha_replicas: 1

  # Cilium.
  cilium_cluster_id: 0
  cilium_cluster_name: default
  cilium_cni_exclusive: true
  cilium_debug: false
  cilium_enable_bandwidth_manager: false
  cilium_enable_bandwidth_manager_bbr: false
  cilium_enable_bgp_control_plane: false
  cilium_enable_bpf_masquerade: false
  cilium_enable_host_firewall: false
  cilium_enable_hubble: false
  cilium_enable_hubble_metrics: false
  cilium_enable_hubble_ui: "{{ cilium_enable_hubble }}"
  cilium_enable_ipv4_masquerade: true
  cilium_enable_ipv6_masquerade: true
  cilium_enable_prometheus: false
  cilium_encryption_enabled: false
  cilium_encryption_type: ipsec
  cilium_extra_values: {}
  cilium_gateway_api_enabled: false
  cilium_hubble_metrics: []
  cilium_kube_proxy_replacement: false
  cilium_l2announcements: false
  cilium_loadbalancer_mode: snat
  cilium_mtu: 0
  cilium_operator_replicas: 2
  cilium_policy_audit_mode: false
  cilium_tunnel_mode: vxlan

  # Flannel.
  flannel_backend_type: vxlan
  flannel_vxlan_direct_routing: false
  flannel_vxlan_port: 8472
  flannel_vxlan_vni: 1

  # Macvlan and Kube-OVN, with the sample's values. (The role's interface is eth0.)
  enable_nat_default_gateway: true
  macvlan_interface: eth1
  kube_ovn_default_gateway_check: true
  kube_ovn_default_logical_gateway: false
  kube_ovn_default_vlan_id: 100
  kube_ovn_dpdk_enabled: false
  kube_ovn_enable_external_vpc: true
  kube_ovn_enable_lb: true
  kube_ovn_enable_np: true
  kube_ovn_enable_ssl: false
  kube_ovn_encap_checksum: true
  kube_ovn_external_address: 8.8.8.8
  kube_ovn_external_address_ipv6: "2400:3200::1"
  kube_ovn_external_dns: alauda.cn
  kube_ovn_hw_offload: false
  kube_ovn_ic_autoroute: true
  kube_ovn_ic_dbhost: 127.0.0.1
  kube_ovn_ic_enable: false
  kube_ovn_ic_zone: kubernetes
  kube_ovn_network_type: geneve
  kube_ovn_node_switch_cidr: 100.64.0.0/16
  kube_ovn_node_switch_cidr_ipv6: fd00:100:64::/64
  kube_ovn_pod_nic_type: veth_pair
  kube_ovn_traffic_mirror: false
  kube_ovn_tunnel_type: geneve
  kube_ovn_vlan_name: product

  # metrics-server.
  metrics_server_enabled: false
  metrics_server_container_port: 10250
  metrics_server_extra_tolerations: []
  metrics_server_host_network: false
  metrics_server_kubelet_insecure_tls: true
  metrics_server_kubelet_preferred_address_types: InternalIP,ExternalIP,Hostname
  metrics_server_metric_resolution: 15s
  metrics_server_nodeselector: {}
  metrics_server_replicas: 1

  # cert-manager, which inherits the hosts' proxies.
  cert_manager_enabled: false
  cert_manager_controller_extra_args: []
  cert_manager_dns_config: {}
  cert_manager_dns_policy: ClusterFirst
  cert_manager_http_proxy: "{{ http_proxy | default('') }}"
  cert_manager_https_proxy: "{{ https_proxy | default('') }}"
  cert_manager_leader_election_namespace: kube-system
  cert_manager_namespace: cert-manager
  cert_manager_no_proxy: "{{ no_proxy | default('') }}"
  cert_manager_nodeselector: {}
  cert_manager_tolerations: []

  # local-path.
  local_path_provisioner_enabled: false
  local_path_provisioner_claim_root: /opt/local-path-provisioner/
  local_path_provisioner_debug: false
  local_path_provisioner_is_default_storageclass: true
  local_path_provisioner_namespace: local-path-storage
  local_path_provisioner_reclaim_policy: Delete
  local_path_provisioner_storage_class: local-path

  # MetalLB. The last four are older than `metallb_config`.
  metallb_enabled: false
  metallb_controller_nodeselector: {kubernetes.io/os: linux}
  metallb_controller_tolerations: []
  metallb_loadbalancer_class: ""
  metallb_log_level: info
  metallb_namespace: metallb-system
  metallb_speaker_enabled: "{{ metallb_enabled }}"
  metallb_speaker_nodeselector: {kubernetes.io/os: linux}
  metallb_speaker_tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}]
  metallb_auto_assign: true
  metallb_avoid_buggy_ips: false
  metallb_pool_name: loadbalanced
  metallb_protocol: layer2

  # kube-vip.
  kube_vip_enabled: false
  kube_vip_arp_enabled: false
  kube_vip_bgp_enabled: false
  kube_vip_bgp_peeras: 65000
  kube_vip_controlplane_enabled: false
  kube_vip_leaseduration: 5
  kube_vip_local_as: 65000
  kube_vip_services_enabled: false

  # Other addons, all off.
  argocd_enabled: false
  deploy_netchecker: false
  gateway_api_channel: standard
  gateway_api_enabled: false
  helm_enabled: false
  ingress_alb_enabled: false
  local_volume_provisioner_enabled: false
  node_feature_discovery_enabled: false
  persistent_volumes_enabled: false
  registry_enabled: false
  volume_cross_zone_attachment: false

  # Older: ingress-nginx.
  ingress_nginx_enabled: false
  ingress_nginx_class: nginx
  ingress_nginx_configmap: {}
  ingress_nginx_host_network: false
  ingress_nginx_insecure_port: 80
  ingress_nginx_namespace: ingress-nginx
  ingress_nginx_nodeselector: {kubernetes.io/os: linux}
  ingress_nginx_secure_port: 443
  ingress_publish_status_address: ""

  # Older: what else the samples of past releases set.
  cephfs_provisioner_enabled: false
  dashboard_enabled: false
  dynamic_kubelet_configuration: false
  dynamic_kubelet_configuration_dir: "{{ kubelet_config_dir | default(default_kubelet_config_dir) }}"
  etcd_kubeadm_enabled: false
  ingress_ambassador_enabled: false
  krew_enabled: false
  krew_root_dir: /usr/local/krew
  kube_apiserver_insecure_port: 0
  podsecuritypolicy_enabled: false
  rbd_provisioner_enabled: false

# Defaults that the component has too, so that a cluster has them with no key in its file.
upstream: >-
  containerd_storage_dir crio_root etcd_data_dir
  event_ttl_duration kube_api_aggregator_routing kube_apiserver_etcd_compaction_interval
  kube_apiserver_node_port_range kube_apiserver_pod_eviction_not_ready_timeout_seconds
  kube_apiserver_pod_eviction_unreachable_timeout_seconds kube_apiserver_request_timeout
  kube_controller_manager_leader_elect_lease_duration kube_controller_manager_leader_elect_renew_deadline
  kube_controller_node_monitor_period kube_read_only_port kube_resolv_conf kubelet_event_record_qps
  kubelet_fail_swap_on kubelet_logfiles_max_nr kubelet_logfiles_max_size kubelet_max_parallel_image_pulls
  kubelet_max_pods kubelet_pod_pids_limit kubelet_status_update_frequency
  calico_felix_chaininsertmode calico_felix_log_severity_screen calico_vxlan_port calico_vxlan_vni
  cilium_mtu flannel_vxlan_port

# Known names that stay undefined until the user sets them.
unset: >-
  apiserver_loadbalancer_domain_name calico_ip_auto_method loadbalancer_apiserver metallb_config peers

# Secrets that Kubespray makes up. A template for one is the sample's, and no change.
generated: >-
  kube_api_pwd kube_encrypt_token kubeadm_certificate_key
