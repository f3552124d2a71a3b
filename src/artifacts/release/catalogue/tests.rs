use std::collections::BTreeSet;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::artifacts::release::tests::{parse, text};
use crate::artifacts::release::{REQUIRED_FILES, REQUIRED_IMAGES};

fn with(releases: &str) -> Result<Catalogue, Problems> {
    let text = format!("format: 1\nreleases:\n{releases}");
    Catalogue::built_in()?.with_text(&text, Path::new("c.yaml"))
}

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

#[test]
fn every_built_in_release_is_complete_and_as_upstream_recommends() {
    let catalogue = Catalogue::built_in().unwrap();
    let minors = BTreeSet::from_iter(catalogue.entries().map(|entry| entry.version.minor));
    assert_eq!(minors, (32..=37).collect());
    for entry in catalogue.entries() {
        for (name, _) in REQUIRED_FILES {
            let summed = |arch| {
                let version = &entry.components[name];
                let published = crate::artifacts::upstream::origin(name, version, arch);
                catalogue.checksum(name, version, arch).is_some()
                    || published.is_some_and(|origin| origin.checksums.is_some())
            };
            assert!(
                Arch::ALL.into_iter().all(summed),
                "{name} of {}",
                entry.version
            );
        }
        assert!(
            REQUIRED_IMAGES
                .iter()
                .all(|name| entry.image(name).is_some())
        );
        for (name, pinned) in &entry.components {
            assert_eq!(rules::advice(&entry.version, name, pinned), None);
        }
    }
    let pause = |of| {
        catalogue
            .entry(&version(of))
            .unwrap()
            .image("pause")
            .unwrap()
    };
    assert_eq!(pause("1.33.4"), "registry.k8s.io/pause:3.10");
    assert_eq!(pause("1.34.3"), "registry.k8s.io/pause:3.10.1");
}

#[test]
fn each_built_in_release_leads_to_the_next() {
    let catalogue = Catalogue::built_in().unwrap();
    for (from, to) in catalogue.entries().zip(catalogue.entries().skip(1)) {
        for name in ["kubelet", "etcd", "containerd"] {
            let (from, to) = (&from.components[name], &to.components[name]);
            assert!(
                from <= to && Minor::of(to) <= Minor::of(from).next(),
                "{name} {from} {to}"
            );
            if name == "etcd" && Minor::of(from) != Minor::of(to) {
                assert!(*from >= rules::etcd_floor(Minor::of(to)).unwrap());
            }
        }
    }
}

#[test]
#[ignore = "reads ../shared"]
fn shared_checksums_are_those_of_the_catalogue() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/upstream/checksums.tsv");
    let catalogue = Catalogue::built_in().unwrap();
    let mut expected = BTreeMap::new();
    for line in std::fs::read_to_string(file).unwrap().lines().skip(1) {
        let [name, pinned, arch, sum] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("{line}");
        };
        // Hosts get the static build.
        let name = match name {
            "containerd" => continue,
            "containerd-static" => "containerd",
            other => other,
        };
        let pinned = component_version(pinned).unwrap();
        // A user who stays on Helm 3 keeps its built-in checksum.
        if name == "kubelet"
            || (name == "helm" && pinned == Version::new(3, 18, 4))
            || catalogue
                .entries()
                .any(|entry| entry.components.get(name) == Some(&pinned))
        {
            expected.insert(
                (name.to_owned(), pinned, Arch::named(arch).unwrap()),
                sum.to_owned(),
            );
        }
    }
    // Kubespray pins neither of the tools for backups.
    let mut checksums = catalogue.checksums.clone();
    checksums.retain(|(name, ..), _| !["age", "s5cmd"].contains(&name.as_str()));
    assert_eq!(checksums, expected);
}

#[test]
fn a_vendors_builds_inherit_and_sort_by_number() {
    let catalogue =
        with("- {version: 1.34.3+acme.10}\n- {version: 1.34.3+acme.2, components: {etcd: 3.5.30}}")
            .unwrap();
    let builds = catalogue
        .entries()
        .filter(|entry| rules::plain(&entry.version) == version("1.34.3"));
    let builds = builds.map(|entry| {
        format!(
            "{} {}",
            entry.components["kubelet"], entry.components["etcd"]
        )
    });
    assert_eq!(
        Vec::from_iter(builds),
        [
            "1.34.3 3.5.33",
            "1.34.3+acme.2 3.5.30",
            "1.34.3+acme.10 3.5.33"
        ]
    );
    assert_eq!(
        catalogue.checksum("kubelet", &version("1.34.3+acme.2"), Arch::Amd64),
        None
    );
    let found = catalogue.mark(&mut parse(&text("1.34.3+acme.2")).unwrap());
    let expected =
        "c.yaml:4: release 1.34.3+acme.2 has etcd 3.5.30 here, but 1.34.3+acme.2 in the bundle";
    assert!(found.unwrap_err().to_string().starts_with(expected));
}

#[test]
fn each_fault_in_a_catalogue_is_named_with_its_line() {
    for (more, expected) in [
        ("- version: 1.34", "`version` cannot be `1.34`"),
        (
            "- version: v1.34.3",
            "the release 1.34.3 is at c.yaml:3 too",
        ),
        ("- 1.34.4", "a release must be a map"),
        ("  deactivate: true", "did you mean `deactivated`?"),
        ("  deactivated:", "true, false, or the reason"),
        ("  os: []", "IDs from /etc/os-release"),
        ("  os: Debian 13", "IDs from /etc/os-release"),
        ("  arch: [amd64, x86]", "amd64, arm64 or a list"),
        ("  provision: soon", "`provision` cannot be `soon`"),
        ("  components: {ectd: 3.5.30}", "did you mean `etcd`?"),
        ("  components: {etcd: new}", "`etcd` needs a version"),
    ] {
        let found = with(&format!("- version: 1.34.3\n{more}"))
            .unwrap_err()
            .to_string();
        assert!(
            found.starts_with("c.yaml:4: ") && found.contains(expected),
            "{found}"
        );
    }
    let newer = Catalogue::default().with_text("format: 2", Path::new("c.yaml"));
    assert!(newer.unwrap_err().to_string().contains("has format 2"));
}

#[test]
fn the_catalogues_marks_replace_the_release_files() {
    let running = env!("CARGO_PKG_VERSION");
    let not_ours = format!("release 1.34.3 is for provision >=999, not {running} (c.yaml:3)");
    for (in_file, in_catalogue, expected) in [
        ("", "os: [rhel, debian], arch: amd64, provision: '<999'", ""),
        (
            "deactivated: true",
            "",
            "release 1.34.3 is deactivated (r.yaml:1)",
        ),
        ("deactivated: true", "deactivated: false", ""),
        ("", "provision: '>=999'", &not_ours),
        (
            "os: rhel",
            "arch: amd64",
            "release 1.34.3 is only for rhel, not ubuntu (r.yaml:1)",
        ),
        (
            "",
            "arch: arm64",
            "release 1.34.3 is only for arm64, not amd64 (c.yaml:3)",
        ),
    ] {
        let mut release = parse(&format!("{in_file}\n{}", text("1.34.3"))).unwrap();
        let catalogue = with(&format!("- {{version: 1.34.3, {in_catalogue}}}")).unwrap();
        catalogue.mark(&mut release).unwrap();
        let mut found = release.objections("x86_64", &["ubuntu".into(), "debian".into()]);
        found.extend(release.withdrawn());
        assert_eq!(found.join("; "), expected);
    }
}

#[test]
fn a_minor_never_chooses_a_withdrawn_release_but_keeps_a_pinned_one() {
    let catalogue = with("- {version: 1.34.3, deactivated: true}").unwrap();
    let mut bundled = ["1.34.1", "1.34.3"].map(|name| parse(&text(name)).unwrap());
    catalogue.mark(&mut bundled[1]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("cluster.lock");
    let choose = |from: &[Release], patch| {
        let chosen = catalogue.choose(from, Minor(1, 34), patch, None, &lock);
        chosen.map_or_else(|problem| problem.message, |r| r.version.to_string())
    };
    assert_eq!(choose(&bundled, None), "1.34.1");
    assert_eq!(choose(&bundled, Some(3)), "1.34.3");
    assert!(choose(&bundled[1..], None).contains("may be chosen: release 1.34.3 is deactivated"));
    assert_eq!(
        choose(&bundled, Some(5)),
        "Kubernetes 1.34.5 is in the catalogue, but not in the bundle"
    );
    assert_eq!(
        choose(&bundled, Some(99)),
        "there is no release of Kubernetes 1.34.99"
    );
    crate::artifacts::release::pin(&lock, &bundled[1]).unwrap();
    assert_eq!(choose(&bundled, None), "1.34.3");
}

#[test]
fn a_release_named_in_full_inherits_from_the_nearest_before_it() {
    for (named, etcd) in [
        ("1.34.40", Some("3.5.33")),
        ("1.38.0", Some("3.7.1")),
        ("1.40.2", Some("3.7.1")),
        ("1.41.0", None),
        ("1.99.1", None),
        ("2.0.0", None),
        ("1.30.14", None),
        ("1.38.0+acme", None),
    ] {
        let (mut catalogue, named) = (Catalogue::built_in().unwrap(), version(named));
        catalogue.admit(&named);
        let found = catalogue.entry(&named).map(|entry| {
            let of = |name| entry.components[name].clone();
            (of("kubelet"), of("etcd"))
        });
        assert_eq!(found, etcd.map(|etcd| (named, version(etcd))));
    }
    let own = with("- {version: 1.38.0, components: {etcd: 3.7.9}}").unwrap();
    let components = &own.entry(&version("1.38.0")).unwrap().components;
    assert_eq!(components["containerd"], version("2.3.4"));
}

#[test]
fn an_ended_minor_and_an_unknown_one_are_warnings() {
    let catalogue = Catalogue::built_in().unwrap();
    #[rustfmt::skip]
    let table = [
        (34, "2026-10-27", None),
        (34, "2026-10-28", Some("Kubernetes 1.34 reached its end of life on 2026-10-27")),
        (37, "2027-01-01", None),
        (38, "2027-01-01", Some("Kubernetes 1.38 is newer than this provision knows")),
    ];
    for (minor, today, expected) in table {
        let found = catalogue.support_warning(Minor(1, minor), today.parse().unwrap());
        assert_eq!(found.map(|it| it.message).as_deref(), expected);
    }
}

#[test]
fn advice_follows_the_minor() {
    for (kubernetes, name, pinned, expected) in [
        ("1.33.4", "etcd", "3.5.16", None),
        ("1.34.3", "etcd", "3.5.16", Some("3.5.24 or later")),
        ("1.33.4", "containerd", "1.7.24", None),
        (
            "1.34.3",
            "containerd",
            "1.7.24",
            Some("1.6.39+, 1.7.28+, 2.0.6+, 2.1.3+"),
        ),
        ("1.36.0", "containerd", "2.1.9", Some("2.2.0+, 2.3.0+")),
        ("1.37.0", "containerd", "2.3.4", None),
        ("1.35.0", "cri-o", "1.34.11", Some("1.35")),
    ] {
        let advice = rules::advice(&version(kubernetes), name, &version(pinned));
        let better = advice
            .as_ref()
            .map(|text| text.split_once("recommends ").unwrap().1);
        assert_eq!(better, expected);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 200, ..Config::default() })]

    #[test]
    fn a_damaged_catalogue_is_read_or_explained(at in 0..100usize, cut in 0..9usize, junk in r"[\[\]{}:,\n a-c.+é-]{0,4}") {
        let mut text = "format: 1\nreleases:\n- version: 1.34.3+acme.2\n  deactivated: why\n  os: [debian]\n  arch: amd64\n  provision: '>=0.1'\n".to_owned();
        text.replace_range(at..at + cut, &junk);
        if let Err(found) = Catalogue::default().with_text(&text, Path::new("c.yaml")) {
            prop_assert!(!found.is_empty() && found.0.iter().all(|p| p.location.is_some()));
        }
    }
}

#[test]
fn an_addon_among_the_components_is_said_to_have_no_effect() {
    let text = "format: 1\nreleases: [{version: 1.34.3, components: {calico: 3.30.0}}]\n\
                checksums: {metallb: {0.15.3: {}}}";
    let built_in = Catalogue::built_in().unwrap();
    let catalogue = built_in.with_text(text, Path::new("c.yaml")).unwrap();
    let told = Problems(catalogue.warnings.clone()).to_string();
    for words in [
        "c.yaml:2",
        "network.calico.version",
        "c.yaml:3",
        "addons.metallb.version",
    ] {
        assert!(told.contains(words), "{told}");
    }
    assert!(
        catalogue
            .entries()
            .all(|entry| !entry.components.contains_key("calico"))
    );
}
