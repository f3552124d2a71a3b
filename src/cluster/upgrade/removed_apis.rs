//! Which APIs clients still call although a coming release removes them.

use std::collections::BTreeSet;

use crate::artifacts::release::rules::Minor;

const METRIC: &str = "apiserver_requested_deprecated_apis{";

/// Reads an API server's metrics, which count the calls since that server started.
pub(crate) fn in_use(metrics: &str, target: Minor) -> BTreeSet<String> {
    let removed = |line: &str| {
        let (labels, _) = line.strip_prefix(METRIC)?.split_once('}')?;
        let label = |name: &str| {
            let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(key, _)| *key == name)?;
            Some(value.trim_matches('"'))
        };
        let (major, minor) = label("removed_release")?.split_once('.')?;
        let removal = Minor(major.parse().ok()?, minor.parse().ok()?);
        let api = [label("group")?, label("version")?, label("resource")?].join("/");
        let api = api.trim_start_matches('/');
        (removal <= target).then(|| format!("{api} (removed in {removal})"))
    };
    metrics.lines().filter_map(removed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_target_lacks_counts() {
        let metrics = r#"# HELP apiserver_requested_deprecated_apis [STABLE] Gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="a.k8s.io",removed_release="1.34",resource="bs",subresource="",version="v1beta1"} 1
apiserver_requested_deprecated_apis{group="c.k8s.io",removed_release="1.100",resource="ds",subresource="",version="v1beta1"} 1"#;
        assert!(in_use(metrics, Minor(1, 33)).is_empty());
        let found = Vec::from_iter(in_use(metrics, Minor(1, 35)));
        assert_eq!(found, ["a.k8s.io/v1beta1/bs (removed in 1.34)"]);
    }
}
