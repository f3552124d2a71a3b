use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn v(text: &str) -> Version {
    text.parse().unwrap()
}

fn release(kubernetes: &str, etcd: &str) -> Versions {
    Versions {
        kubernetes: v(kubernetes),
        etcd: v(etcd),
        runtime: v("2.1.9"),
    }
}

fn at(version: &Version) -> Option<At> {
    Some(At {
        version: version.clone(),
        on_target: false,
        moving_to: None,
    })
}

/// Control planes `c0`, ... with etcd, of which the first leads, and workers `w0`, ...
fn cluster(control_planes: usize, workers: usize, on: &Versions) -> Observed {
    let worker = |name: String| Host {
        name,
        selected: true,
        node: at(&on.kubernetes),
        runtime: Some(on.runtime.clone()),
        ..Host::default()
    };
    let control_plane = |i| Host {
        etcd: at(&on.etcd),
        etcd_leads: i == 0,
        api_server: at(&on.kubernetes),
        controllers: at(&on.kubernetes),
        ..worker(format!("c{i}"))
    };
    let workers = (0..workers).map(|i| worker(format!("w{i}")));
    Observed {
        hosts: (0..control_planes)
            .map(control_plane)
            .chain(workers)
            .collect(),
        proxy: Some(on.kubernetes.clone()),
    }
}

fn plan(now: &Observed, to: &Versions, via: &[Versions]) -> Result<Vec<PlannedWave>, Refusal> {
    super::plan("containerd", now, to, via)
}

fn outline(observed: &Observed, target: &Versions, available: &[Versions]) -> String {
    let line = |wave: PlannedWave| match wave.work.part() {
        Some(Part::Etcd) => format!("etcd {} {}", wave.to.etcd, wave.hosts.join(",")),
        Some(part) => format!("{part} {} {}", wave.to.kubernetes, wave.hosts.join(",")),
        None => format!("addons {}", wave.to.kubernetes),
    };
    match plan(observed, target, available) {
        Ok(waves) => Vec::from_iter(waves.into_iter().map(line)).join("; "),
        Err(refusal) => refusal.reason,
    }
}

#[test]
fn two_minors_drain_each_node_once() {
    let observed = cluster(3, 2, &release("1.32.3", "3.5.16"));
    let between = [release("1.33.1", "3.5.16"), release("1.33.4", "3.5.16")];
    assert_eq!(
        outline(&observed, &release("1.34.3", "3.5.30"), &between),
        "etcd 3.5.30 c1,c2,c0; \
         API server 1.33.4 c0,c1,c2; controllers 1.33.4 c0,c1,c2; \
         API server 1.34.3 c0,c1,c2; controllers 1.34.3 c0,c1,c2; \
         node 1.34.3 c0,c1,c2; addons 1.34.3; node 1.34.3 w0,w1"
    );
}

#[test]
fn etcd_reaches_its_floor_before_the_next_minor() {
    let observed = cluster(1, 0, &release("1.34.3", "3.5.30"));
    let (target, between) = (release("1.35.8", "3.6.14"), [release("1.34.11", "3.5.33")]);
    let found = outline(&observed, &target, &between);
    assert!(
        found.starts_with("etcd 3.5.33 c0; etcd 3.6.14 c0; API"),
        "{found}"
    );
    let waves = plan(&observed, &target, &between).unwrap();
    let last_chances = waves.iter().map(|wave| wave.point_of_no_return.is_some());
    assert_eq!(
        Vec::from_iter(last_chances),
        [false, true, true, false, false, false]
    );
}

#[test]
fn containerd_skips_no_minor_that_its_makers_need() {
    let with = |kubernetes, runtime| Versions {
        runtime: v(runtime),
        ..release(kubernetes, "3.6.14")
    };
    #[rustfmt::skip]
    let table = [
        ("containerd", "2.1.9", "2.3.4", "2.1.9 2.2.1 2.2.7 2.3.0", Ok("2.2.7")),
        ("containerd", "2.0.6", "2.3.4", "2.1.9 2.2.7", Ok("2.1.9 2.2.7")),
        ("containerd", "2.2.0", "2.3.4", "2.2.7", Ok("")),
        ("containerd", "1.7.24", "2.3.4", "2.1.9 2.2.7", Ok("")),
        ("containerd", "1.7.24", "2.4.0", "2.1.9 2.2.7 2.3.4", Ok("2.3.4")),
        ("containerd", "2.1.9", "2.3.4", "2.1.9 2.3.0", Err("from 2.1 straight to 2.3.4")),
        ("cri-o", "1.34.1", "1.36.3", "1.35.6", Ok("")),
    ];
    for (name, from, to, others, expected) in table {
        let (now, target) = (cluster(1, 0, &with("1.34.3", from)), with("1.36.2", to));
        let available = Vec::from_iter(others.split(' ').map(|runtime| with("1.35.6", runtime)));
        let found = super::plan(name, &now, &target, &available).map(|waves| {
            let stops = waves.iter().filter_map(|wave| wave.runtime_stops.get("c0"));
            Vec::from_iter(stops.flatten().map(|stop| stop.runtime.to_string())).join(" ")
        });
        match (found, expected) {
            (Err(refusal), Err(words)) => assert!(refusal.reason.contains(words), "{refusal:?}"),
            (found, expected) => assert_eq!(found.ok().as_deref(), expected.ok(), "{from} {to}"),
        }
    }
}

#[test]
fn what_breaks_a_rule_is_refused() {
    let old = cluster(3, 1, &release("1.32.3", "3.5.30"));
    let with = |change: fn(&mut Vec<Host>)| {
        let mut observed = old.clone();
        change(&mut observed.hosts);
        observed
    };
    let next = release("1.33.4", "3.5.33");
    for (observed, target, words) in [
        (
            old.clone(),
            release("1.32.1", "3.5.30"),
            "1.32.1 would be a downgrade",
        ),
        (
            old.clone(),
            release("1.33.4", "3.5.16"),
            "3.5.16 would be a downgrade",
        ),
        (
            old.clone(),
            release("1.34.3", "3.5.30"),
            "leads through 1.33, and no usable",
        ),
        (
            old.clone(),
            release("1.33.4", "3.6.14"),
            "through 3.5, at 3.5.32 or later",
        ),
        (
            with(|hosts| hosts[3].runtime = Some(v("2.2.0"))),
            next.clone(),
            "containerd 2.2.0",
        ),
        (
            with(|hosts| hosts[1].selected = false),
            next.clone(),
            "c1 is left out",
        ),
        (
            with(|hosts| hosts[2].etcd_is_down = true),
            next.clone(),
            "etcd on c2 is down",
        ),
        (
            with(|hosts| hosts[0].api_server = at(&v("1.30.0"))),
            next,
            "both 1.30 and 1.32",
        ),
    ] {
        let found = outline(&observed, &target, &[]);
        assert!(found.contains(words), "{words}: {found}");
    }
}

/// The rules as upstream states them, written apart from the planner's own.
fn assert_skew_policy(cluster: &Observed) {
    let minors = |part| {
        let hosts = cluster.hosts.iter();
        Vec::from_iter(hosts.filter_map(|host| Some(host.part(part)?.version.minor)))
    };
    let span = |part| {
        let minors = minors(part);
        (*minors.iter().min().unwrap(), *minors.iter().max().unwrap())
    };
    let ((oldest, newest), proxy) = (span(Part::ApiServer), cluster.proxy.as_ref().unwrap().minor);
    assert!(newest - oldest <= 1, "{cluster:?}");
    for minor in minors(Part::Controllers) {
        assert!(minor <= oldest && newest - minor <= 1, "{cluster:?}");
    }
    for minor in minors(Part::Node).into_iter().chain([proxy]) {
        assert!(minor <= oldest && newest - minor <= 3, "{cluster:?}");
        assert!(minor.abs_diff(proxy) <= 3, "{cluster:?}");
    }
    let (oldest, newest) = span(Part::Etcd);
    assert!(newest - oldest <= 1, "{cluster:?}");
    let floor = match newest {
        _ if newest == oldest => v("0.0.0"),
        6 => v("3.5.32"),
        _ => v("3.6.11"),
    };
    let mut members = cluster.hosts.iter().filter_map(|host| host.etcd.as_ref());
    assert!(members.all(|at| at.version >= floor), "{cluster:?}");
    assert!(
        cluster
            .hosts
            .iter()
            .filter(|host| host.etcd_is_down)
            .count()
            <= 1
    );
}

fn place(host: &mut Host, part: Part) -> &mut At {
    match part {
        Part::Etcd => &mut host.etcd,
        Part::ApiServer => &mut host.api_server,
        Part::Controllers => &mut host.controllers,
        Part::Node => &mut host.node,
    }
    .as_mut()
    .unwrap()
}

/// Carries out waves in half moves, checking every state, and is killed when `fuel` runs out.
/// Gives whether it got to the end, and counts the drains that it finished.
fn carry_out(
    cluster: &mut Observed,
    waves: &[PlannedWave],
    target: &Versions,
    mut fuel: usize,
    drains: &mut BTreeMap<String, u64>,
) -> bool {
    for wave in waves {
        let Some(part) = wave.work.part() else {
            cluster.proxy = Some(wave.to.kubernetes.clone());
            assert_skew_policy(cluster);
            continue;
        };
        let to = if part == Part::Etcd {
            &wave.to.etcd
        } else {
            &wave.to.kubernetes
        };
        for (name, moment) in wave
            .hosts
            .iter()
            .flat_map(|name| [0, 1, 2].map(|i| (name, i)))
        {
            let Some(left) = fuel.checked_sub(1) else {
                return false;
            };
            fuel = left;
            let host = cluster
                .hosts
                .iter_mut()
                .find(|host| host.name == *name)
                .unwrap();
            assert!(host.selected);
            if part == Part::Etcd {
                host.etcd_is_down = moment < 2;
            }
            if part == Part::Node && moment == 1 {
                for stop in wave.runtime_stops[name].iter().chain([&wave.to]) {
                    let was = host.runtime.replace(stop.runtime.clone()).unwrap();
                    let minors = stop.runtime.minor.checked_sub(was.minor);
                    assert!(matches!(minors, Some(0 | 1)), "a skipped containerd");
                }
            }
            let at = place(host, part);
            match moment {
                0 => {
                    assert!(*to >= at.version, "a downgrade");
                    if part != Part::Node && to.minor != at.version.minor {
                        assert_eq!(to.minor, at.version.minor + 1, "a skipped minor");
                        let unproven = at.moving_to.as_ref() == Some(&at.version);
                        assert!(!unproven, "a minor that never ran");
                    }
                    if part == Part::Etcd && to.minor != at.version.minor {
                        let floor = v(if to.minor == 6 { "3.5.32" } else { "3.6.11" });
                        assert!(at.version >= floor);
                    }
                    at.moving_to = Some(to.clone());
                }
                1 => (at.version, at.on_target) = (to.clone(), wave.to == *target),
                _ => {
                    at.moving_to = None;
                    *drains.entry(name.clone()).or_default() += u64::from(part == Part::Node);
                }
            }
            assert_skew_policy(cluster);
        }
    }
    true
}

fn catalogue() -> Vec<Versions> {
    let etcd = [
        "3.5.16", "3.5.30", "3.5.33", "3.6.4", "3.6.14", "3.6.14", "3.7.1", "3.7.1",
    ];
    let releases = etcd.iter().zip(30..).flat_map(|(etcd, minor)| {
        [1, 5].map(|patch| Versions {
            runtime: Version::new(2, (minor - 30) / 2, 0),
            ..release(&format!("1.{minor}.{patch}"), etcd)
        })
    });
    releases.collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_state_on_the_way_breaks_a_rule(
        control_planes in 1..=5usize,
        lags in prop::collection::vec((0..=3u64, any::<bool>()), 0..4),
        proxy_lag in 0..=3u64,
        (from, ahead) in (0..16usize, 0..16usize),
        missing in prop::collection::vec(0..16usize, 0..4),
        kills in prop::collection::vec(0..40usize, 0..4),
    ) {
        let all = catalogue();
        let (start, target) = (&all[from], &all[(from + ahead).min(15)]);
        let kept = all.iter().enumerate().filter(|(i, _)| !missing.contains(i));
        let available: Vec<Versions> = kept.map(|(_, release)| release.clone()).collect();
        let mut now = cluster(control_planes, lags.len(), start);
        now.proxy.as_mut().unwrap().minor -= proxy_lag;
        for (host, (lag, left_out)) in now.hosts.iter_mut().skip(control_planes).zip(&lags) {
            place(host, Part::Node).version.minor -= lag;
            host.selected = !left_out || *lag > 0;
        }
        let before = now.clone();
        if let Err(refusal) = plan(&now, target, &available) {
            let gap = refusal.reason.contains("no usable release") && !missing.is_empty();
            let far = |host: &Host| host.node.as_ref().unwrap().version.minor + 3 < target.kubernetes.minor;
            let left_behind = now.hosts.iter().any(|host| !host.selected && far(host));
            prop_assert!(gap || left_behind, "{refusal:?}");
            return Ok(());
        }

        let mut drains = BTreeMap::new();
        for fuel in kills.into_iter().chain([usize::MAX]) {
            let waves = plan(&now, target, &available);
            prop_assert!(waves.is_ok(), "a killed upgrade cannot go on: {waves:?}");
            carry_out(&mut now, &waves.unwrap(), target, fuel, &mut drains);
        }
        for (host, was) in now.hosts.iter().zip(&before.hosts).filter(|(host, _)| host.selected) {
            for part in [Part::Etcd, Part::ApiServer, Part::Controllers, Part::Node] {
                prop_assert!(host.part(part).is_none_or(At::is_done));
            }
            let distance = target.kubernetes.minor - was.node.as_ref().unwrap().version.minor;
            prop_assert_eq!(drains[&host.name], distance.div_ceil(3).max(1));
        }
        let again = plan(&now, target, &available).unwrap();
        prop_assert!(again.iter().all(|wave| wave.work == Work::Addons));
    }
}
