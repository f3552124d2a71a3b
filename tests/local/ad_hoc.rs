//! `provision run`, and the output that `play -v` shows, on a test's own sshd.

use serde_json::json;

use crate::cli::{Folder, Ran, holds};
use crate::inventory::inline;
use crate::play::served;
use crate::sshd::Sshd;

fn run(folder: &Folder, flags: &str, arguments: &str) -> Ran {
    let mut command = folder.command(&format!("run -i hosts.ini {flags}"));
    command.args(["-a", arguments]).output().unwrap().into()
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn equal_outputs_are_folded_and_the_status_tells_of_every_host() {
    let sshd = Sshd::start();
    let folder = served(&sshd, &[]);
    let same = run(&folder, "all", "echo 'one  two'").exited(0);
    assert_eq!(same.out, "a, b | CHANGED | rc=0\none  two\n");

    let script = "echo {{ inventory_hostname }}; test {{ inventory_hostname }} = b";
    let uneven = run(&folder, "all -m shell", script).exited(1);
    assert_eq!(
        uneven.out,
        "b | CHANGED | rc=0\nb\n\na | FAILED | rc=1\na\n"
    );

    let ran = run(&folder, "all -m shell --output json", script).exited(1);
    let mut outputs = ran.events();
    outputs.retain(|event| event["event"] == "output");
    let found = outputs.iter();
    let found = found.map(|e| json!([e["host"], e["outcome"], e["result"]["stdout"]]));
    assert_eq!(
        Vec::from_iter(found),
        [json!(["a", "failed", "a"]), json!(["b", "changed", "b"])]
    );
    assert_eq!(ran.summary()["failed"], 1);

    let copy = r#"{"dest": "{{ d }}/note", "content": "x"}"#;
    holds(
        &run(&folder, "a -m copy -C", copy).exited(0).out,
        "a | CHANGED",
    );
    assert!(!folder.path("note").exists());
    run(&folder, "all -l a -m copy", copy).exited(0);
    holds(&run(&folder, "b -m copy", copy).exited(0).out, "b | OK");
}

#[test]
fn bad_input_runs_nothing_and_a_silent_host_fails() {
    let hosts = "a ansible_ssh_common_args=-oProxyCommand=false\n";
    let folder = Folder::new(&[("hosts.ini", hosts)]);
    for (flags, arguments, said) in [
        ("nobody", "true", "matches no host"),
        ("a -l b", "true", "leaves no host"),
        ("a -m shel", "true", "`shell`"),
        ("a -m file", "path=/a stat=absent", "`stat`"),
    ] {
        holds(&run(&folder, flags, arguments).exited(2).err, said);
    }
    holds(&run(&folder, "a", "true").exited(1).out, "a | UNREACHABLE");
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn output_is_shown_without_what_is_hidden_or_secret() {
    let site = "
- hosts: a
  gather_facts: false
  tasks:
    - {name: plain, shell: echo $((40 + 2))-shown}
    - {name: hidden, shell: echo $((40 + 3))-hidden, no_log: true}
    - {name: derived, shell: 'echo {{ word }} | tr a-z A-Z'}
";
    let word = format!(
        "word: {}\n",
        inline(include_str!("../fixtures/vault/sesame"))
    );
    let files = [
        ("site.yml", site),
        ("group_vars/all.yml", word.as_str()),
        ("key", "correct horse"),
    ];
    let sshd = Sshd::start();
    let folder = served(&sshd, &files);
    let play = "play -i hosts.ini site.yml --vault-password-file key";
    assert!(!folder.run(play).exited(0).err.contains("42-shown"));
    let played = folder.run(&format!("{play} -v")).exited(0);
    holds(&played.err, "42-shown");
    let ran = run(&folder, "a --vault-password-file key", "echo {{ word }}").exited(0);
    for text in [played.err, played.out, ran.err, ran.out] {
        let text = text.to_lowercase();
        assert!(
            !text.contains("43-hidden") && !text.contains("open sesame"),
            "{text}"
        );
    }
}
