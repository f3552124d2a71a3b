use proptest::prelude::*;

use super::*;

const ETCD: Outage = Outage::Restart(&[Component::Etcd]);
const API: Outage = Outage::Restart(&Component::CONTROL_PLANE);

/// The hosts a, b, c and so on: `+` healthy, `!` unhealthy, `-` stopped, `?` unknown, `.` not there.
fn states(signs: &str) -> States {
    let state = |sign| match sign {
        '+' => Some(State::Healthy),
        '!' => Some(State::Unhealthy),
        '-' => Some(State::Stopped),
        '?' => Some(State::Unknown),
        _ => None,
    };
    let hosts = ('a'..).zip(signs.chars());
    (hosts.filter_map(|(name, sign)| Some((name.to_string(), state(sign)?)))).collect()
}

fn quorum(voters: &str, api_servers: &str) -> Quorum {
    Quorum {
        voters: states(voters),
        api_servers: states(api_servers),
        alarm: None,
    }
}

fn outcome(verdict: Result<String, Failure>) -> String {
    verdict.unwrap_or_else(|refusal| format!("{refusal}; {}", refusal.help.clone().unwrap()))
}

fn spares_a(quorum: &Quorum, outage: Outage) -> String {
    outcome(quorum.may_spare("a", outage).map(|()| "go ahead".into()))
}

#[test]
fn a_host_is_spared_only_if_the_others_serve() {
    use Outage::Reboot;
    for (voters, api_servers, outage, expected) in [
        ("+++", "+++", ETCD, "go ahead"),
        ("++-", "+++", ETCD, "`provision node remove c`"),
        ("++?", "+++", ETCD, "only 1 of the 2"),
        ("?+-", "+++", ETCD, "lose its quorum"),
        ("???", "+++", ETCD, "lose its quorum"),
        ("!+?", "+++", ETCD, "lose its quorum"),
        ("?++", "+++", ETCD, "go ahead"),
        ("-+-", "+++", ETCD, "go ahead"),
        ("!!-", "!!!", ETCD, "go ahead"),
        ("+++-", "+", ETCD, "only 2 of the 3"),
        ("++++-", "+", ETCD, "go ahead"),
        ("++", "+", ETCD, "go ahead"),
        (".+-", "+", ETCD, "go ahead"),
        ("+++", "+--", ETCD, "go ahead"),
        ("++-", "++-", API, "go ahead"),
        ("+++", "+!?", API, "first repair b c"),
        ("+++", "?--", API, "no API server"),
        ("+++", "!!!", API, "go ahead"),
        ("+++", "---", API, "go ahead"),
        ("+", "+", API, "go ahead"),
        (
            "+--",
            "+--",
            Outage::Restart(&[Component::Kubelet]),
            "go ahead",
        ),
        ("+++", "+++", Reboot, "go ahead"),
        ("-++", "-++", Reboot, "go ahead"),
        (".-++", ".-++", Reboot, "go ahead"),
        ("+", "+", Reboot, "go ahead"),
        ("+-+", "+-+", Reboot, "bring back b"),
        ("-+-", "+++", Reboot, "no quorum"),
        ("+++", "+-", Reboot, "first repair b"),
        (".+", ".!", Reboot, "first repair b"),
    ] {
        let verdict = spares_a(&quorum(voters, api_servers), outage);
        assert!(
            verdict.contains(expected),
            "{voters} {api_servers} {outage:?}: {verdict}"
        );
    }
}

#[test]
fn an_alarm_skips_no_guard() {
    let corrupt = || Alarm::Other("CORRUPT".into());
    for (voters, alarm, outage, expected) in [
        ("+++", Alarm::NoSpace, ETCD, "go ahead"),
        ("++-", Alarm::NoSpace, ETCD, "lose its quorum"),
        ("+++", Alarm::NoSpace, Outage::Reboot, "etcd defrag"),
        ("+++", Alarm::NoSpace, Outage::Removal, "etcd defrag"),
        ("!!!", corrupt(), ETCD, "alarm CORRUPT"),
        ("-!!", corrupt(), ETCD, "go ahead"),
    ] {
        let quorum = Quorum {
            alarm: Some(alarm),
            ..quorum(voters, "+++")
        };
        let verdict = spares_a(&quorum, outage);
        assert!(verdict.contains(expected), "{voters} {outage:?}: {verdict}");
    }
}

#[test]
fn removals_keep_a_quorum_and_an_api_server() {
    for (voters, api_servers, leaving, expected) in [
        ("+++", "+++", "a", "go a"),
        ("?++", "?++", "a", "go a"),
        ("++", "++", "a", "go a"),
        ("-++", "-++", "w", "go w"),
        ("-++", "-++", "ba", "go ab"),
        ("--+++", ".....+", "a", "go a"),
        ("-++++", ".....+", "b", "go b"),
        ("-++", "-++", "b", "`provision node remove a`"),
        ("--+++", ".....+", "c", "only 2 of the 4"),
        ("-+", "-+", "a", "etcd restore"),
        ("!!!", "+++", "w", "no quorum"),
        ("+", "+", "a", "a is the last control plane"),
        ("+++", "+++", "abc", "c is the last control plane"),
        ("+", ".+", "a", "last etcd member"),
        ("+++", "...+-", "d", "first repair e"),
    ] {
        let names: Vec<String> = leaving.chars().map(String::from).collect();
        let order = quorum(voters, api_servers).order(&names);
        let verdict = outcome(order.map(|order| format!("go {}", order.concat())));
        assert!(
            verdict.contains(expected),
            "{voters} {api_servers} {leaving}: {verdict}"
        );
    }
}

#[test]
fn only_a_small_cluster_rests_on_one_host() {
    for (voters, api_servers, expected) in [
        ("+++", "+++", false),
        ("++", "++", true),
        ("+++", "+", true),
        (".+", ".+", false),
    ] {
        assert_eq!(quorum(voters, api_servers).depends_on("a"), expected);
    }
}

#[test]
fn the_renewal_timer_decides_alike() {
    let word = |state: &State| format!("{state:?}").to_lowercase();
    let mut rows = vec![String::new()];
    let (mut script, mut expected) = (String::new(), String::new());
    for _ in 0..4 {
        let longer = |row: &String| {
            "+!-?"
                .chars()
                .map(|sign| format!("{row}{sign}"))
                .collect::<Vec<_>>()
        };
        rows = rows.iter().flat_map(longer).collect();
        for row in &rows {
            let quorum = quorum("", row);
            let words = Vec::from_iter(quorum.api_servers.values().map(word)).join(" ");
            script += &format!("may_restart {words} && echo '{row} true' || echo '{row} false'\n");
            expected += &format!("{row} {}\n", quorum.may_spare("a", API).is_ok());
        }
    }
    let rules = include_str!("../../../../roles/renewal/files/renewal-rules.sh");
    let mut shell = std::process::Command::new("sh");
    let ran = shell.args(["-euc", &format!("{rules}\n{script}")]).output();
    assert_eq!(String::from_utf8(ran.unwrap().stdout).unwrap(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(14),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Whatever the unknown members turn out to be, a restart that is allowed costs no quorum.
    #[test]
    fn no_restart_costs_a_quorum(seen in "[+!?-]{3,7}", truth in any::<[bool; 7]>()) {
        let serves = |(sign, guess): (char, bool)| sign == '+' || (sign == '?' && guess);
        let serving = Vec::from_iter(seen.chars().zip(truth).map(serves));
        let count = |hosts: &[bool]| hosts.iter().filter(|serves| **serves).count();
        if quorum(&seen, "").may_spare("a", ETCD).is_ok() && has_quorum(count(&serving), seen.len()) {
            prop_assert!(has_quorum(count(&serving[1..]), seen.len()));
        }
    }
}

#[test]
fn a_demotion_leaves_a_quorum_and_an_api_server() {
    let (etcd, api) = (Component::Etcd, Component::ApiServer);
    for (voters, servers, names, lost, is_allowed) in [
        ("+++", "+++", "a", vec![etcd, api], true),
        ("+++", "+++", "ab", vec![etcd, api], true),
        ("+++", "+++", "abc", vec![api], false),
        ("++?", "+++", "a", vec![etcd, api], false),
        ("++?", "+++", "a", vec![api], true),
        ("+", "++", "a", vec![api], true),
        ("+", "++", "a", vec![etcd], false),
        ("++", "+", "a", vec![etcd], true),
        ("+++", "+--", "a", vec![api], false),
        // A killed run has done both already.
        (".++", "-++", "a", vec![etcd, api], true),
    ] {
        let hosts = Vec::from_iter(names.chars().map(|name| (name.to_string(), lost.clone())));
        let verdict = quorum(voters, servers).may_demote(&hosts);
        assert_eq!(verdict.is_ok(), is_allowed, "{voters} {servers} {names}");
    }
}
