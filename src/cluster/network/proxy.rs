//! What kube-proxy leaves on a node when its mode changes.
//!
//! When it starts, it clears the rules of the other firewall. It does not tell those of `iptables`
//! from those of `ipvs`, and it clears nothing when it is removed.

use crate::config::{Proxy, ProxyMode};

/// What a host with no record has run.
const DEFAULT: Proxy = Proxy {
    mode: ProxyMode::Iptables,
    strict_arp: false,
};

/// The line of the host's record: its format, then the settings. The default needs none.
pub(crate) fn record(proxy: Proxy) -> Option<String> {
    let arp = if proxy.strict_arp { " strict-arp" } else { "" };
    (proxy != DEFAULT).then(|| format!("v1 {}{arp}", proxy.mode.name()))
}

pub(crate) fn recorded(line: Option<&str>) -> Proxy {
    let both = |mode| [false, true].map(|strict_arp| Proxy { mode, strict_arp });
    let mut all = ProxyMode::ALL.into_iter().flat_map(both);
    all.find(|proxy| record(*proxy).as_deref() == line)
        .unwrap_or(DEFAULT)
}

/// Whether rules of the mode `was` outlast the change to `now`.
pub(crate) fn rules_linger(was: ProxyMode, now: ProxyMode) -> bool {
    use ProxyMode::{Iptables, Ipvs, Nftables, None};
    matches!(
        (was, now),
        (Iptables | Nftables | Ipvs, None) | (Iptables, Ipvs) | (Ipvs, Iptables)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_read_back_and_only_some_changes_need_help() {
        for (line, mode, strict_arp) in [
            (None, ProxyMode::Iptables, false),
            (Some("v1 none"), ProxyMode::None, false),
            (Some("v1 ipvs strict-arp"), ProxyMode::Ipvs, true),
        ] {
            assert_eq!(recorded(line), Proxy { mode, strict_arp });
            assert_eq!(record(Proxy { mode, strict_arp }).as_deref(), line);
        }
        for (was, now, linger) in [
            (ProxyMode::Iptables, ProxyMode::Nftables, false),
            (ProxyMode::Ipvs, ProxyMode::Iptables, true),
            (ProxyMode::Nftables, ProxyMode::None, true),
            (ProxyMode::None, ProxyMode::None, false),
            (ProxyMode::None, ProxyMode::Ipvs, false),
        ] {
            assert_eq!(rules_linger(was, now), linger, "{was:?} {now:?}");
        }
    }
}
