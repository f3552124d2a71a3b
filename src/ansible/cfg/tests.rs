use std::path::PathBuf;

use super::Config;
use crate::base::problem::Problems;

fn parse(text: &str, environment: &[(&str, &str)]) -> Result<Config, Problems> {
    let environment = environment
        .iter()
        .map(|(k, v)| (k.to_string(), v.to_string()));
    Config::parse(text, Some("site/ansible.cfg".into()), environment.collect())
}

#[test]
fn the_environment_beats_the_file_and_starts_paths_elsewhere() {
    let text = "[defaults]\nforks = 7\nroles_path = a:/b\ninventory = one,\n  two\n";
    let config = parse(text, &[("ANSIBLE_FORKS", "9"), ("ANSIBLE_ROLES_PATH", "c")]).unwrap();
    assert_eq!(config.forks, Some(9));
    assert_eq!(config.role_folders(), [PathBuf::from("c")]);
    assert_eq!(
        config.inventory,
        ["site/one", "site/two"].map(PathBuf::from)
    );
}

#[test]
fn faults_are_refused_with_their_line() {
    for (text, line, cause) in [
        ("forks = 1\n", 1, "under a section"),
        ("[defaults]\nforks\n", 2, "name = value"),
        (
            "[defaults]\nforks = 1\nForks = 2\n",
            3,
            "also set on line 2",
        ),
        ("[defaults]\nforks = 0\n", 2, "whole number"),
        (
            "[privilege_escalation]\nbecome = yes # all\n",
            2,
            "with `;`",
        ),
    ] {
        let found = parse(text, &[]).err().unwrap().to_string();
        assert!(
            found.contains(&format!("cfg:{line}: ")) && found.contains(cause),
            "{found}"
        );
    }
}
