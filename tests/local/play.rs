//! `provision play`, with modules that need no host, and on a test's own sshd.

use serde_json::{Value, json};

use crate::cli::{Folder, Ran, holds};
use crate::sshd::Sshd;

/// No task of these tests needs them, and none could reach them.
const UNUSED: &str = "[all]\na\nb\nc\n[all:vars]\nansible_ssh_common_args=-oProxyCommand=false\n";

fn play(files: &[(&str, &str)], flags: &str) -> Ran {
    let folder = Folder::new(&[&[("hosts.ini", UNUSED)], files].concat());
    folder.run(&format!("play -i hosts.ini site.yml {flags}"))
}

/// What `debug` said, as `host:text`.
fn said(ran: &Ran) -> Vec<String> {
    let text = |event: &Value, key: &str| event[key].as_str().unwrap().to_owned();
    let events = ran.events().into_iter();
    let messages = events.filter(|event| event["event"] == "message");
    messages
        .map(|e| text(&e, "host") + ":" + &text(&e, "message"))
        .collect()
}

/// Two names for one sshd.
pub(crate) fn served(sshd: &Sshd, files: &[(&str, &str)]) -> Folder {
    let (key, known) = (sshd.path("key"), sshd.path("known_hosts"));
    let folder = Folder::new(files);
    let hosts = format!(
        "[all]\na\nb\n[all:vars]\nansible_host=127.0.0.1\nansible_port={}\nansible_user={}\n\
         ansible_private_key_file={}\nansible_ssh_common_args=-oUserKnownHostsFile={}\nd={}\n",
        sshd.port,
        String::from_utf8(
            std::process::Command::new("id")
                .arg("-un")
                .output()
                .unwrap()
                .stdout
        )
        .unwrap()
        .trim(),
        key.display(),
        known.display(),
        folder.path("").display(),
    );
    folder.write("hosts.ini", &hosts);
    folder
}

#[test]
fn hosts_keep_step_unless_the_strategy_is_free() {
    let tasks = "
  tasks:
    - {set_fact: {x: 1}, loop: [1, 2], loop_control: {pause: \"{{ 0.2 if inventory_hostname == 'a' else 0 }}\"}}
    - set_fact: {last: \"{{ inventory_hostname }}\"}
    - debug: {msg: \"{{ ansible_play_hosts | map('extract', hostvars) | map(attribute='last', default='-') | join }}\"}
      when: inventory_hostname == 'c'
";
    let site = format!("- hosts: all\n  gather_facts: false{tasks}");
    let ran = play(&[("site.yml", &site)], "--output json -f 1").exited(0);
    assert_eq!(said(&ran), ["c:abc"]);

    // In lockstep `a` would wait for ever, since `c` could not get ahead of it.
    let site = "- hosts: a,c
  gather_facts: false
  strategy: free
  tasks:
    - {debug: {}, until: hostvars.c.ahead is defined, retries: 3000, delay: 0.01, when: inventory_hostname == 'a'}
    - set_fact: {ahead: true}
";
    play(&[("site.yml", site)], "").exited(0);
    let (site, config) = (
        site.replace("  strategy: free\n", ""),
        "[defaults]\nstrategy = host_pinned\n",
    );
    play(&[("site.yml", &site), ("ansible.cfg", config)], "").exited(0);
}

#[test]
fn the_summary_counts_tasks_as_ansible_does() {
    let site = "
- hosts: all
  gather_facts: false
  tasks:
    - {debug: {}, loop: [1, 2], changed_when: true}
    - {debug: {}, when: false}
    - {fail: {}, ignore_errors: true}
    - {block: [fail: {}], rescue: [debug: {}]}
    - {fail: {}, when: inventory_hostname == 'b'}
- hosts: all
  gather_facts: false
  tasks: [{debug: {msg: \"{{ ansible_play_hosts | join }}\"}, run_once: true}]
";
    let ran = play(&[("site.yml", site)], "--output json").exited(1);
    let summary = ran.summary();
    let b = json!({"ok": 3, "changed": 1, "failed": 1, "skipped": 1, "rescued": 1, "ignored": 1, "unreachable": 0});
    assert_eq!(summary["hosts"]["b"], b);
    assert_eq!(
        (&summary["ok"], &summary["failed"]),
        (&json!(10), &json!(1))
    );
    assert_eq!(said(&ran).last().unwrap(), "a:ac");
}

#[test]
fn a_fatal_failure_takes_every_host_to_the_rescue_or_out() {
    let site = "
- hosts: all
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - block: [{fail: {}, when: inventory_hostname == 'b'}]
      rescue: [debug: {msg: rescued}]
    - {fail: {}, when: inventory_hostname == 'c'}
    - {block: [debug: {msg: went on}], rescue: [debug: {msg: wrongly rescued}]}
- {hosts: all, gather_facts: false, tasks: [debug: {msg: next play}]}
";
    let mut all = said(&play(&[("site.yml", site)], "--output json").exited(1));
    all.sort();
    assert_eq!(all, ["a:rescued", "b:rescued", "c:rescued"]);
}

#[test]
fn added_hosts_and_groups_are_there_for_later_plays() {
    let site = "
- hosts: all
  gather_facts: false
  vars: {wanted: r}
  roles: ['{{ wanted }}']
  tasks:
    - add_host: {name: new, groups: late, word: '{{ \"{{ 1 }}\" }}'}
    - meta: end_play
    - fail:
- hosts: late
  gather_facts: false
  tasks: [debug: {msg: '{{ word }} {{ group_names | join }} {{ hostvars.a.seen }}'}]
";
    let files = [
        ("site.yml", site),
        ("roles/r/tasks/main.yml", "- set_fact: {seen: role}"),
    ];
    let ran = play(&files, "--output json").exited(0);
    assert_eq!(said(&ran), ["new:{{ 1 }} late role"]);
}

#[test]
fn a_host_that_cannot_be_reached_has_failed_unless_that_is_ignored() {
    let site = "
- hosts: a,b
  gather_facts: false
  vars_prompt: [{name: word, default: usual}]
  tasks:
    - {ping: {}, ignore_unreachable: true, register: pinged, throttle: 1}
    - {pause: {seconds: 60}, timeout: 1, ignore_errors: true}
    - {ping: {}, when: inventory_hostname == 'a'}
    - debug: {msg: '{{ pinged.unreachable }} {{ word }}'}
  handlers: [{name: unused, debug: {}}]
";
    let ran = play(&[("site.yml", site)], "--output json").exited(1);
    assert_eq!(said(&ran), ["b:True usual"]);
    let a = &ran.summary()["hosts"]["a"];
    assert_eq!([&a["ignored"], &a["unreachable"], &a["failed"]], [2, 1, 1]);
}

#[test]
fn the_lists_and_the_syntax_check_need_no_host() {
    let site = "
- name: Web
  hosts: a,b
  tags: web
  roles: [{role: r, tags: [role]}]
  tasks:
    - {name: Left out, debug: {}, tags: slow}
    - {name: Perhaps, no_such_module: {}, when: x}
";
    let files = [
        ("site.yml", site),
        ("roles/r/tasks/main.yml", "- {name: Greet, debug: {}}"),
    ];
    let listed = play(&files, "--list-tasks --list-hosts --skip-tags slow -l b").exited(0);
    let expected = "playbook: site.yml

  play #1 (a,b): Web\tTAGS: [web]
    pattern: ['a,b']
    hosts (1):
      b
    tasks:
      r : Greet\tTAGS: [role, web]
      Perhaps\tTAGS: [web]
";
    assert_eq!(listed.out, expected);
    let checked = play(&files, "--syntax-check").exited(0);
    holds(
        &checked.err,
        "site.yml:8: `no_such_module` is not a supported",
    );
    let bad = "- {host: all}\n- {hosts: all, strategy: fast}\n- import_playbook: site.yml";
    let refused = play(&[("site.yml", bad)], "--syntax-check").exited(2);
    for fault in [
        ":1: a play has no `host`",
        ":2: `strategy`",
        ":3: `site.yml` imports itself",
    ] {
        holds(&refused.err, fault);
    }
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn what_is_unsupported_blocks_the_run_only_if_it_would_be_reached() {
    let site = "
- hosts: a
  tasks:
    - {copy: {dest: '{{ d }}/made', content: x}, register: made}
    - {win_ping: {}, when: ansible_system == 'Plan9'}
    - {win_ping: {}, tags: [never, odd]}
    - {win_ping: {}, when: made is failed}
    - set_fact: {kind: '{{ ansible_system }}{{ suffix }}'}
    - include_tasks: '{{ kind }}.yml'
- hosts: nobody
  tasks: [win_ping: {}]
";
    let files = [
        ("site.yml", site),
        ("Linux.yml", "- debug:"),
        ("Linux2.yml", "\n- win_user: {}"),
    ];
    let sshd = Sshd::start();
    let folder = served(&sshd, &files);
    let run = |flags: &str| folder.run(&format!("play -i hosts.ini site.yml {flags}"));
    holds(
        &run("-e suffix=2").exited(2).err,
        "Linux2.yml:2: `win_user` is not",
    );
    holds(
        &run("-e suffix= -t all,odd").exited(2).err,
        "site.yml:6: `win_ping`",
    );
    assert!(!folder.path("made").exists());
    let warned = run("-e suffix=").exited(0).err;
    holds(&warned, "warning: site.yml:7: `win_ping`");
    assert_eq!(warned.matches("win_ping").count(), 1, "{warned}");
    assert!(folder.path("made").exists());
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn probes_travel_together_in_lockstep_and_see_what_other_hosts_did() {
    let write = |n| {
        format!("    - copy: {{dest: '{{{{ d }}}}/{{{{ inventory_hostname }}}}{n}', content: x}}\n")
    };
    let site = "- hosts: all\n  gather_facts: false\n  tasks:\n".to_owned()
        + &String::from_iter((0..10).map(write));
    let other = "
- hosts: all
  gather_facts: false
  tasks:
    - stat: {path: '{{ d }}'}
    - {command: 'touch {{ d }}/new', when: inventory_hostname == 'a'}
    - {stat: {path: '{{ d }}/new'}, register: new}
    - assert: {that: new.stat.exists}
";
    let sshd = Sshd::start();
    let folder = served(&sshd, &[("site.yml", &site), ("other.yml", other)]);
    folder.run("play -i hosts.ini site.yml other.yml").exited(0);
    let again = folder
        .run("play -i hosts.ini site.yml --output json -vvv")
        .exited(0);
    assert_eq!(again.summary()["changed"], 0);
    assert_eq!(again.err.matches("round trip").count(), 2, "{}", again.err);
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn looking_ahead_runs_no_lookup_command() {
    let site = r#"
- hosts: a
  gather_facts: false
  tasks:
    - stat: {path: '{{ d }}'}
    - {stat: {path: '{{ item }}'}, with_lines: 'echo ran >>runs; echo /'}
"#;
    let sshd = Sshd::start();
    let folder = served(&sshd, &[("site.yml", site)]);
    folder
        .run("play -i hosts.ini site.yml --syntax-check")
        .exited(0);
    assert!(!folder.path("runs").exists());
    folder.run("play -i hosts.ini site.yml").exited(0);
    assert_eq!(
        std::fs::read_to_string(folder.path("runs")).unwrap(),
        "ran\n"
    );
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn a_handler_that_a_failed_run_owed_runs_in_the_next() {
    let site = "
- hosts: a
  gather_facts: false
  tasks:
    - {copy: {dest: '{{ d }}/f', content: x}, notify: restart}
    - {fail: {}, when: crash | bool}
  handlers: [{name: restart, debug: {msg: restarted}}]
";
    // The records go to the login's home.
    let home = tempfile::tempdir().unwrap();
    let sshd = Sshd::with(&format!("SetEnv HOME={}\n", home.path().display()), |_| {});
    let folder = served(&sshd, &[("site.yml", site)]);
    let run = |crash| {
        folder.run(&format!(
            "play -i hosts.ini site.yml --output json -e crash={crash}"
        ))
    };
    assert_eq!(said(&run(true).exited(1)), [""; 0]);
    assert!(home.path().join(".local/state/provision/owed").exists());
    assert_eq!(said(&run(false).exited(0)), ["a:restarted"]);
    assert_eq!(said(&run(false).exited(0)), [""; 0]);
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}
