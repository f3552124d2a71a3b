//! `import kubespray` on other people's inventories, with no network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::cli::{Folder, Ran};
use crate::import::parts;

/// The cases that Ansible refuses too, or in which it finds no control plane.
const REFUSED: [&str; 1] = ["25"];

fn offline(folder: &Folder, arguments: &[&str]) -> Ran {
    let mut command = Command::new("unshare");
    command
        .args(["-rn", env!("CARGO_BIN_EXE_provision")])
        .args(arguments);
    command
        .current_dir(folder.path(""))
        .env("HOME", folder.path(""));
    command.output().unwrap().into()
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files_below(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// What Ansible gives the control planes, and all that is in the folder which Kubespray implies.
fn names(case: &Path, listing: &Value) -> Vec<String> {
    let hosts =
        ["kube_control_plane", "kube-master"].map(|group| listing[group]["hosts"].as_array());
    let hosts = hosts.into_iter().flatten().flatten();
    let mut maps = Vec::from_iter(
        hosts.map(|host| listing["_meta"]["hostvars"][host.as_str().unwrap()].clone()),
    );
    for group in ["k8s_cluster", "k8s-cluster"] {
        let files = files_below(&case.join("group_vars").join(group));
        let files = files.iter().filter(|file| {
            file.extension()
                .is_some_and(|own| own == "yml" || own == "yaml")
        });
        maps.extend(files.map(|file| {
            provision::base::yaml::Document::load(file)
                .unwrap()
                .root
                .to_value()
        }));
    }
    maps.iter()
        .filter_map(Value::as_object)
        .flat_map(|map| map.keys().cloned())
        .collect()
}

#[test]
#[ignore = "needs ../shared: run make test"]
fn shared_kubespray_inventories_are_imported_with_every_variable_accounted_for() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/inventories");
    let (mut faults, mut imported) = (Vec::new(), 0);
    for case in fs::read_dir(root)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let Ok(listing) = fs::read_to_string(case.join("expected.json")) else {
            continue;
        };
        let title = case.file_name().unwrap().to_str().unwrap();
        let listing: Value = serde_json::from_str(&listing).unwrap();
        let is_refused = REFUSED.iter().any(|number| title.starts_with(number));
        if !is_refused
            && listing["kube_control_plane"].is_null()
            && listing["kube-master"].is_null()
        {
            continue;
        }
        let source = fs::read_to_string(case.join("SOURCE")).unwrap();
        let entry = source.lines().find_map(|line| line.strip_prefix("entry: "));
        let (folder, entry) = (Folder::new(&[]), case.join(entry.unwrap().trim()));
        let ran = offline(
            &folder,
            &[
                "import",
                "kubespray",
                entry.to_str().unwrap(),
                "--output",
                "json",
            ],
        );
        if ran.status != if is_refused { 2 } else { 0 } {
            faults.push(format!("{title}: exit {}: {}", ran.status, ran.out));
        }
        if ran.status != 0 {
            continue;
        }
        imported += 1;
        let report = ran.events().pop().unwrap();
        for name in names(&case, &listing) {
            if parts(&report, &name).is_empty() {
                faults.push(format!("{title}: {name} is not in the report"));
            }
        }
        let checked = offline(&folder, &["validate", "--output", "json"]);
        if report["valid"] != (checked.status == 0) {
            faults.push(format!(
                "{title}: the report and validate disagree: {}",
                checked.out
            ));
        }
        let said = report["problems"].as_array().unwrap();
        for error in checked
            .events()
            .iter()
            .filter(|event| event["event"] == "error")
        {
            if !said
                .iter()
                .any(|problem| problem["message"] == error["message"])
            {
                faults.push(format!("{title}: the report lacks {error}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(imported >= 18, "only {imported}");
}
