use std::path::{Path, PathBuf};

use super::{Overrides, folder_of};
use crate::base::problem::Problems;
use crate::config::starter::{Options, Request, init};
use crate::config::{Cluster, load};

fn write(folder: &Path, addresses: &[String], options: &Options) -> Result<Vec<PathBuf>, Problems> {
    let request = Request {
        addresses: addresses.into(),
        ..Request::default()
    };
    init(folder, &request, options).map(|written| written.files)
}

fn start(addresses: &[String], options: &Options) -> Cluster {
    let folder = folder_of(&[]);
    let written = write(&folder.path().join("new"), addresses, options).unwrap();
    load(&super::SCHEMA, &written[0], &Overrides::default()).unwrap()
}

#[test]
fn any_number_of_hosts_gives_a_valid_cluster() {
    for (count, control_planes, workers) in [(0, 3, 3), (1, 1, 1), (2, 1, 2), (3, 3, 3), (5, 3, 2)]
    {
        let addresses: Vec<String> = (1..=count).map(|n| format!("192.0.2.{n}")).collect();
        let cluster = start(&addresses, &Options::default());
        assert_eq!(cluster.warnings, []);
        assert_eq!(
            cluster.machines.iter().filter(|m| m.control_plane).count(),
            control_planes
        );
        assert_eq!(
            cluster.machines.iter().filter(|m| m.worker).count(),
            workers
        );
    }
}

#[test]
fn what_is_given_is_read_back() {
    let options = Options {
        name: Some("null".into()),
        version: Some("v1.30".into()),
        user: Some("EXAMPLE\\ops".into()),
        bundle: Some("/a: b #\"c\" $(d)".into()),
        recipients: vec![super::RECIPIENT.into()],
    };
    let cluster = start(
        &["me@[2001:db8::1]:2222".into(), "b.example.org".into()],
        &options,
    );
    assert_eq!(cluster.etcd.backup.recipients, options.recipients);
    assert_eq!(
        (&*cluster.name, cluster.kubernetes.version.minor),
        ("null", 30)
    );
    assert_eq!(cluster.artifacts.bundle, options.bundle);
    let first = &cluster.targets["node1"];
    assert_eq!(
        (first.user.as_deref(), &*first.address, first.port),
        (Some("me"), "2001:db8::1", Some(2222))
    );
    assert_eq!(cluster.targets["node2"].user, options.user);
}

#[test]
fn nothing_is_written_when_anything_is_wrong() {
    let folder = folder_of(&[("hosts.ini", "mine")]);
    let addresses = ["a b", "", "c", "C", "me:hunter2@d"].map(String::from);
    let found = write(folder.path(), &addresses, &Options::default()).unwrap_err();
    assert_eq!(found.0.len(), 5, "{found}");
    assert!(!found.to_string().contains("hunter2"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    assert_eq!(
        std::fs::read_to_string(folder.path().join("hosts.ini")).unwrap(),
        "mine"
    );
}
