//! What to say of a changed variable that has no key in the cluster file.

use super::control_plane::ANONYMOUS;
use super::draft::Outcome;
use super::report::Part::{self, Carried, Unneeded, Unsupported};
use super::variables::{Variables, is_listed, listed_names};
use crate::ansible::template::{boolean, text_of};
use crate::base::problem::closest;

/// Read from the inventory by provision itself.
const NATIVE: &str = "ansible_* ip ip6 access_ip node_labels node_taints etcd_member_name \
                      kubelet_config kubelet_extra_args local_as cluster_id";

/// Kubespray's variables beyond those that `defaults.yaml` and [`ADVICE`] name in full. Narrower
/// than the patterns of the advice, since a user's own names often start with `dns_` or `external_`.
const FAMILIES: &str = "\
    kube_* kubelet_* kubeadm_* kubeconfig_* kubernetes_audit* etcd_* audit_log_* audit_policy_* audit_webhook_* \
    tls_min_version tls_cipher_suites loadbalancer_apiserver_* nginx_kube_apiserver_* eviction_hard* system_*_reserved \
    containerd_* docker_* crio_* cri_* crictl_* nerdctl_* runc_* crun_* youki_* gvisor_* kata_containers_* nri_* \
    calico_* calicoctl_* typha_* peer_with_* nat_outgoing* cilium_* flannel_* weave_* macvlan_* multus_* custom_cni_* \
    coredns_* enable_coredns_* nodelocaldns_* enable_nodelocaldns_* dns_autoscaler_* dns_*_replica* dns_cpu_* \
    dns_memory_* dns_etchosts enable_network_policy remove_default_searchdomains \
    metallb_* metrics_server_* cert_manager_* ingress_nginx_* gateway_api_* argocd_* dashboard_* alb_ingress_* krew_* \
    local_path_provisioner_* local_volume_provisioner_* cephfs_provisioner_* rbd_provisioner_* \
    registry_namespace registry_storage_* registry_disk_* registry_service_* registry_ingress_* \
    node_feature_discovery_* prometheus_operator_* scheduler_plugins_* nvidia_driver_* nvidia_gpu_* nvidia_accelerator_* \
    external_openstack_* external_vsphere_* external_hcloud_* external_huaweicloud_* external_oracle_* \
    openstack_lbaas_* openstack_blockstorage_* cinder_* csi_* *_csi_* gcp_pd_* aws_ebs_* upcloud_* \
    snapshot_controller_* certificates_key_size certificates_duration disable_host_nameservers disable_ipv6_dns \
    download_cache_* download_force_* download_keep_* download_localhost download_always_pull \
    *_download_url *_image_repo *_deployment_type drain_* upgrade_node_* system_upgrade* preinstall_* populate_* ntp_*";

/// Variables that count only while another has some value, or is on.
#[rustfmt::skip]
const GATES: &[(&str, &str, &str)] = &[
    ("calico_* calicoctl_* typha_* peer_with_* global_as_num nat_outgoing*", "kube_network_plugin", "calico"),
    ("cilium_*", "kube_network_plugin", "cilium"),
    ("flannel_*", "kube_network_plugin", "flannel"),
    ("weave_*", "kube_network_plugin", "weave"),
    ("kube_ovn_*", "kube_network_plugin", "kube-ovn"),
    ("kube_router_*", "kube_network_plugin", "kube-router"),
    ("macvlan_*", "kube_network_plugin", "macvlan"),
    ("custom_cni_*", "kube_network_plugin", "custom_cni"),
    ("docker_*", "container_manager", "docker"),
    ("crio_*", "container_manager", "crio"),
    ("typha_*", "typha_enabled", ""),
    ("nodelocaldns_*", "enable_nodelocaldns", ""),
    ("metrics_server_*", "metrics_server_enabled", ""),
    ("cert_manager_*", "cert_manager_enabled", ""),
    ("local_path_provisioner_*", "local_path_provisioner_enabled", ""),
    ("local_volume_provisioner_*", "local_volume_provisioner_enabled", ""),
    ("metallb_*", "metallb_enabled", ""),
    ("kube_vip_*", "kube_vip_enabled", ""),
    ("ingress_nginx_*", "ingress_nginx_enabled", ""),
    ("multus_*", "kube_network_plugin_multus", ""),
    ("ntp_manage_config ntp_servers ntp_package ntp_restrict ntp_driftfile ntp_tinker_panic ntp_force_sync_immediately", "ntp_enabled", ""),
    ("dashboard_*", "dashboard_enabled", ""),
    ("argocd_*", "argocd_enabled", ""),
    ("registry_namespace registry_storage_* registry_disk_* registry_service_*", "registry_enabled", ""),
    ("kube_oidc_*", "kube_oidc_auth", ""),
    ("audit_log_*", "kubernetes_audit", ""),
    ("kube_pod_security_*", "kube_pod_security_use_default", ""),
    ("kata_containers_*", "kata_containers_enabled", ""),
];

/// The first row that matches counts.
#[rustfmt::skip]
const ADVICE: &[(&str, Part, &str)] = &[
    ("ansible_python_interpreter ansible_ssh_pipelining ansible_pipelining bootstrap_os", Unneeded, "the hosts need no Python"),
    (NATIVE, Carried, "read from the inventory as it is"),

    ("kubeconfig_localhost* kubectl_localhost artifacts_dir", Unneeded, "`provision kubeconfig` prints a kubeconfig; bring your own kubectl"),
    ("download_* local_release_dir retry_stagger skip_downloads", Unneeded, "files and images are sent from this machine; `artifacts.delivery: pull` has hosts download them"),
    ("loadbalancer_apiserver_* nginx_kube_apiserver_* nginx_image_* haproxy_*", Unneeded,
        "without `kubernetes.api.endpoint`, each node balances over the control planes with HAProxy"),
    ("auto_renew_certificates_* force_certificate_regeneration force_etcd_cert_refresh kubeadm_upgrade_auto_cert_renewal", Unneeded,
        "certificates are renewed when they are due: see `certificates.renew_before`"),
    ("kubelet_rotate_server_certificates kubelet_csr_approver_*", Unneeded, "provision signs each kubelet's serving certificate"),
    ("etcd_deployment_type etcd_kubeadm_enabled", Unneeded, "etcd always runs as a systemd service"),
    ("calico_datastore", Unneeded, "Calico always keeps its state in the Kubernetes API"),
    ("kubeadm_certificate_key kubeadm_control_plane kubeadm_enabled kube_encrypt_token credentials_dir", Unneeded,
        "provision makes the keys, and keeps them on the hosts"),
    ("kube_api_pwd kube_users* kube_basic_auth kube_apiserver_insecure_* dynamic_kubelet_* default_kubelet_config_dir", Unneeded,
        "Kubernetes has dropped this"),
    ("*_deployment_type deploy_container_engine unsafe_show_logs ignore_assert_errors allow_unsupported_distribution_setup \
      ping_access_ip upgrade_cluster_setup skip_* kube_owner kube_cert_group kube_script_dir kube_token_dir", Unneeded,
        "it steers only Kubespray's own tasks"),
    ("drain_* upgrade_node_*", Unneeded, "`provision upgrade` has flags for draining"),
    ("ntp_package ntp_driftfile", Unneeded, "a host keeps the time service that it has, and gets chrony if it has none"),
    ("ingress_nginx_host_network", Unneeded, "Traefik answers on the nodes' ports from the pod network"),
    ("dns_nodes_per_replica dns_cores_per_replica dns_prevent_single_point_failure dns_autoscaler_*", Unneeded,
        "CoreDNS's replicas grow with the cluster with no autoscaler, unless `network.dns_replicas` is set"),
    ("resolvconf_mode", Unneeded, "the hosts' resolvers are always left alone"),
    ("enable_network_policy", Unneeded, "policies are enforced, unless `network.policy` is `ignore`"),
    ("kubelet_swap_behavior", Unneeded, "it has no effect while `kubelet_fail_swap_on` is on"),
    ("peer_with_calico_rr", Unneeded, "nodes peer with the hosts of `calico_rr`, if there are any"),
    ("cilium_hubble_install cilium_hubble_tls_generate", Unneeded, "Hubble comes with its relay and certificates"),
    ("*_master_*_reserved eviction_hard_control_plane kubelet_node_config_extra_args kubelet_node_custom_flags eviction_hard kube_*_reserved system_*_reserved", Unneeded,
        "on these hosts another variable applies in its place"),

    ("*_download_url *_image_repo *_image_tag files_repo registry_host *_repo_base_url *_repo_gpgkey *_checksum *_checksums", Unsupported,
        "install from `artifacts.bundle`, or set `artifacts.mirrors` and `artifacts.image_registry`"),
    ("ingress_nginx_* ingress_publish_*", Unsupported, "Traefik takes the place of ingress-nginx: set its counterpart in `addons.traefik.values`"),
    ("dashboard_* argocd_* registry_* ingress_* local_volume_provisioner_* node_feature_discovery_* prometheus_operator_* \
      rbd_provisioner_* cephfs_provisioner_* scheduler_plugins_* csi_snapshot_* nvidia_* deploy_netchecker", Unsupported,
        "not built in: add it as a `chart` or `url` addon, with these settings in its `values`"),
    ("cloud_provider external_cloud_provider external_* openstack_* cinder_* aws_ebs_* azure_* gcp_* vsphere_* oci_* upcloud_* \
      persistent_volumes_enabled expand_persistent_volumes", Unsupported, "clouds are not built in: add the controller or CSI driver as a `chart` addon"),
    ("etcd_version containerd_version runc_version cni_version crictl_version coredns_version pod_infra_version", Unsupported,
        "it comes with the release of Kubernetes: `artifacts.catalogue` can name your own"),
    ("calico*_version cilium_version flannel*_version helm_version metrics_server_version cert_manager_version metallb_version \
      kube_vip_version gateway_api_version nodelocaldns_version multus_version", Unsupported, "provision's default version is used: set `version` on the CNI plugin or addon to hold another"),
    ("calico_* calicoctl_* typha_* nat_outgoing*", Unsupported, "use `felix` or `patches` in `network.calico`"),
    ("cilium_*", Unsupported, "use the chart's `values` in `network.cilium`"),
    ("flannel_*", Unsupported, "use `patches` in `network.flannel`"),
    ("weave_* kube_ovn_* kube_router_* macvlan_* custom_cni_*", Unsupported, "set it in the addon that brings this CNI plugin"),
    ("metrics_server_* cert_manager_* local_path_provisioner_* metallb_* kube_vip_* nodelocaldns_* enable_nodelocaldns_* gateway_api_* multus_*", Unsupported,
        "the addon has no such option: use its `patches`"),
    ("dns_mode manual_dns_server skydns_server*", Unsupported,
        "cluster DNS is always CoreDNS, at the tenth Service address; pods take others from `clusterDNS` in `kubernetes.kubelet.config`"),
    ("coredns_* enable_coredns_* dns_*", Unsupported, "patch CoreDNS's Deployment or ConfigMap in `network.dns_patches`"),
    ("ntp_*", Unsupported, "`system.ntp` sets only the time service and its servers: add a role of yours under `roles`"),
    ("additional_sysctl searchdomains nameservers ndots override_system_hostname preinstall_* populate_* system_upgrade*", Unsupported,
        "the hosts' own settings are left alone: add a role of yours under `roles`"),
    ("docker_*", Unsupported, "the runtime is containerd: mirrors and credentials go in `runtime.registries`"),
    ("kata_containers_* gvisor_* youki_*", Unsupported, "install it with a role under `roles`, and name it in `runtime.handlers`"),
    ("containerd_* crio_* crun_* nri_*", Unsupported, "set it in `runtime.config`, if the runtime's configuration has it"),
    ("etcd_*", Unsupported, "set the flag in `etcd.extra_args`, if there is one: it holds for all members"),
    ("bin_dir kube_config_dir kube_cert_dir kube_manifest_dir kube_apiserver_port kube_apiserver_ip", Unsupported, "paths and ports are fixed, as kubeadm has them"),
    ("kube_override_hostname", Unsupported, "a node has its inventory name: rename the host"),
    ("ipv4_stack", Unsupported, "IPv6 needs IPv4 beside it"),
    ("kube_api_anonymous_auth remove_anonymous_access", Unsupported, ANONYMOUS),
    ("kube_oidc_ca_file", Unsupported, "that is a path on the hosts: copy the file here, and name it in `kubernetes.oidc.ca_file`"),
    ("podsecuritypolicy_enabled", Unsupported, "Kubernetes has dropped this: set PodSecurity in `kubernetes.admission.config`"),
    ("kube_encryption_*", Unsupported, "Secrets, and only those, are encrypted with `secretbox`"),
    ("kube_proxy_*", Unsupported, "set the field in `network.proxy.config`, if there is one"),
    ("kubelet_*", Unsupported, "set it in `config` or `extra_args` of `kubernetes.kubelet`, if the kubelet has it"),
    ("kube_apiserver_* kube_controller_* kube_scheduler_* kube_webhook_* kube_token_auth kube_log_level kubeadm_* audit_* \
      kubernetes_audit_webhook authorization_modes", Unsupported, "use the component's `extra_args` and `extra_volumes`"),
];

/// Whether `name` fits one of the patterns, in which `*` stands for anything.
fn fits(patterns: &str, name: &str) -> bool {
    patterns
        .split(' ')
        .any(|pattern| match pattern.split_once('*') {
            None => pattern == name,
            Some((start, rest)) => name.strip_prefix(start).is_some_and(|tail| {
                (tail.char_indices().map(|(at, _)| at).chain([tail.len()]))
                    .any(|at| fits(rest, tail.get(at..).unwrap_or_default()))
            }),
        })
}

pub(super) fn is_native(name: &str) -> bool {
    fits(NATIVE, name)
}

/// Whether the name is Kubespray's, and not likely to be one of the user's own.
pub(super) fn is_kubesprays(name: &str) -> bool {
    let is_advised = || (ADVICE.iter()).any(|row| row.0.split(' ').any(|listed| listed == name));
    !is_native(name) && (is_listed(name) || fits(FAMILIES, name) || is_advised())
}

/// Nothing, for a variable that is neither Kubespray's nor provision's.
pub(super) fn about(variables: &Variables, host: &str, name: &str) -> Option<Outcome> {
    if !is_native(name) && !is_kubesprays(name) {
        return None;
    }
    for &(patterns, gate, wanted) in GATES {
        if name == gate || !fits(patterns, name) {
            continue;
        }
        let why = match variables.value(host, gate) {
            Ok(value) if wanted.is_empty() && boolean(&value) != Some(true) => "off".to_owned(),
            Ok(value) if !wanted.is_empty() && text_of(&value) != wanted => format!("not {wanted}"),
            _ => continue,
        };
        return Some(Outcome::new(
            Unneeded,
            format!("it has no effect while `{gate}` is {why}"),
        ));
    }
    let row = ADVICE.iter().find(|(patterns, ..)| fits(patterns, name));
    Some(match row {
        Some(&(_, part, note)) => Outcome::new(part, note),
        None => Outcome::new(Unsupported, "provision has no such setting"),
    })
}

/// The variable of Kubespray's that `name` is a misspelling of.
pub(super) fn meant(name: &str) -> Option<&'static str> {
    // Short names are near each other by chance.
    let most = if name.len() < 14 { 1 } else { 2 };
    let near = listed_names().filter(|known| known.len().abs_diff(name.len()) <= 2);
    closest(name, near)
        .filter(|known| (1..=most).contains(&strsim::damerau_levenshtein(name, known)))
}
