//! `--timings` and `--trace`, and the round trips of a playbook.

use serde_json::Value;

use crate::cli::{Folder, holds};
use crate::play::served;
use crate::sshd::Sshd;

const ROUNDS: u64 = 10;

fn playbook() -> String {
    let round = |n| {
        format!(
            "
    - file: {{path: '{{{{ own }}}}/{n}', state: directory}}
    - copy: {{dest: '{{{{ own }}}}/{n}/copy', content: fixed}}
    - template: {{dest: '{{{{ own }}}}/{n}/name', src: name.j2}}
    - lineinfile: {{path: '{{{{ own }}}}/{n}/lines', line: one, create: true}}"
        )
    };
    let tasks: String = (0..ROUNDS).map(round).collect();
    let own = "{own: '{{ d }}/{{ inventory_hostname }}'}";
    format!("- hosts: all\n  gather_facts: false\n  vars: {own}\n  tasks:{tasks}")
}

#[test]
fn a_playbook_takes_a_round_trip_for_each_change_and_one_without_any() {
    let sshd = Sshd::start();
    let files = [("site.yml", &*playbook()), ("name.j2", "{{ own }}")];
    let folder = served(&sshd, &files);
    for (changed, most_scripts) in [(8 * ROUNDS, 4 * ROUNDS + 3), (0, 1)] {
        let ran = folder.run("play -i hosts.ini site.yml --output json --timings");
        let ran = ran.exited(0);
        assert_eq!(ran.summary()["changed"], changed);
        let events = ran.events();
        let timings = &events[events.len() - 2];
        for host in ["a", "b"] {
            let trips = &timings["round_trips"][host];
            let count = |kind: &str| trips[kind].as_u64().unwrap();
            assert!((1..=most_scripts).contains(&count("script")), "{trips}");
            assert!((4..=9).contains(&count("login")), "{trips}");
            assert_eq!((count("shell"), count("tunnel")), (2, 0), "{trips}");
        }
    }
}

#[test]
fn a_failed_run_has_timings_and_a_trace_that_replaces_only_a_trace() {
    let site = "
- {name: first, hosts: all, gather_facts: false, tasks: [{name: nap, pause: {seconds: 1}}]}
- {name: second, hosts: all, gather_facts: false, tasks: [fail: {}]}";
    let folder = Folder::new(&[("site.yml", site)]);
    let play = |flags: &str| folder.run(&format!("play -c local -i a, site.yml {flags}"));
    holds(&play("--trace site.yml").exited(2).err, "is not a trace");
    holds(&play("--trace no/t").exited(2).err, "cannot write");
    let ran = play("--trace t.json --timings").exited(1);
    holds(&ran.err, "Critical path");
    holds(&ran.err, "first > nap");
    let again = play("--trace t.json").exited(1);
    assert!(!again.err.contains("Critical path"));

    let trace = std::fs::read(folder.path("t.json")).unwrap();
    let trace: Value = serde_json::from_slice(&trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let critical = events.filter(|event| event["args"]["critical"] == true);
    let path = Vec::from_iter(critical.map(|event| event["name"].as_str().unwrap()));
    assert_eq!(path, ["load", "first", "second"]);
}
