use super::{assert_one, load};
use crate::artifacts::release::rules::Minor;

#[test]
fn a_removed_setting_is_named_from_its_minor_on() {
    #[rustfmt::skip]
    let cases = [
        ("  apiserver:\n    extra_args: {--cloud_provider: external}", "", 33, "cluster.yaml:7", "--cloud-provider of kube-apiserver"),
        ("  feature_gates:\n    ImageVolume: true\n    AppArmor: true", "", 33, "cluster.yaml:8", "gate AppArmor"),
        ("  scheduler:\n    extra_args: {feature-gates: 'A=true, kube:ComponentSLIs=true'}", "", 35, "cluster.yaml:7", "gate ComponentSLIs"),
        ("  kubelet:\n    config:\n      featureGates: {AppArmor: true}", "", 33, "cluster.yaml:8", "gate AppArmor"),
        ("", "w2 kubelet_config=\"{'featureGates': {'AppArmor': True}}\"", 33, "hosts.ini:5", "kubelet_config of w2"),
    ];
    for (settings, hosts, since, place, words) in cases {
        let cluster = load(settings, hosts).unwrap();
        assert_eq!(cluster.removed_settings(Minor(1, since - 1)), []);
        assert_one(&cluster.removed_settings(Minor(1, since)), place, words);
        let later = cluster.removed_settings(Minor(1, 36));
        assert_one(&later, place, &format!("removed in Kubernetes 1.{since}"));
    }
    let kept = load(
        "  controller_manager: {extra_args: {cloud-provider: external}}",
        "",
    );
    assert_eq!(kept.unwrap().removed_settings(Minor(1, 36)), []);
}
