//! Variables and `~` in paths. The test's sshd has a temporary folder for its `HOME`.

use serde_json::json;

use crate::play::served;
use crate::role_bench::Bench;
use crate::role_run::Site;
use crate::sshd::Sshd;

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn paths_see_the_login_and_the_environment() {
    let site = r#"
- hosts: a
  gather_facts: false
  environment: {D: "{{ d }}/out", ODD: "$D *"}
  tasks:
    - shell: mkdir "$D" && touch "$HOME/gone" "$HOME/stays"
    - file: {path: $HOME/gone, state: absent}
    - {command: "false", args: {creates: $HOME/stays}}
    - {command: "false", args: {creates: "~/st*"}}
    - {command: "false", args: {removes: "${HOME}/gone"}}
    - {command: touch ran, args: {chdir: $D, removes: $HOME/stays}}
    - copy: {dest: $D/$ODD, content: x}
      register: copied
      until: copied.attempts == 2
      delay: 0
    - copy: {dest: "$D/$UNSET $(echo a) ${UNSET:-b} $IFS $_p_umask", content: x}
    - copy: {dest: $D/remote, src: $HOME/stays, remote_src: true}
    - copy: {dest: $D/local, src: ~/site.yml}
    - file: {path: $D/link, src: $HOME/stays, state: link}
    - {file: {path: ~/moved, state: touch}, environment: {HOME: "{{ d }}/out"}}
    - {stat: {path: $D}, environment: {PATH: /none}, register: without_path}
    - {find: {paths: [$D], patterns: ran}, register: found}
    - {file: {path: "$D/$SSH_CONNECTION", state: absent}, register: login}
    - assert: {that: [found.matched == 1, without_path.stat.isdir, "'127.0.0.1' in login.path"]}
"#;
    let sshd = Sshd::start();
    let folder = served(&sshd, &[("site.yml", site)]);
    folder.run("play -i hosts.ini site.yml").exited(0);
    let entries = folder.path("out").read_dir().unwrap();
    let mut made = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
    made.sort();
    let literal = "$UNSET $(echo a) ${UNSET:-b} $IFS $_p_umask";
    assert_eq!(
        made,
        ["$D *", literal, "link", "local", "moved", "ran", "remote"]
    );
    assert_eq!(
        folder.path("out/link").read_link().unwrap(),
        sshd.path("stays")
    );
    assert!(!sshd.path("gone").exists());
}

#[test]
fn on_this_machine_only_a_path_that_stays_relative_starts_at_the_playbook() {
    let site = r#"
- hosts: localhost
  connection: local
  gather_facts: false
  environment: {NAME: b}
  tasks:
    - file: {path: "{{ item }}", state: directory}
      loop: [$HOME/a, $NAME]
"#;
    let folder = crate::cli::Folder::new(&[("book/site.yml", site)]);
    folder.run("play -i localhost, book/site.yml").exited(0);
    assert!(folder.path("a").is_dir() && folder.path("book/b").is_dir());
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn variables_cost_one_round_trip_for_all_tasks_and_other_paths_none() {
    let tasks = r#"
- {file: {path: "{{ top }}/{{ item }}", state: absent}, loop: [a, b, c]}
- stat: {path: "{{ top }}/d"}
- {command: "false", args: {removes: "{{ top }}/e"}}
"#;
    let (site, bench) = (Site::new(), Bench::new(tasks, ""));
    for (top, round_trips) in [(json!(site.path("")), 1), (json!("$HOME"), 2)] {
        let report = site.apply(&bench, json!({"top": top})).await;
        assert_eq!(
            (report.changes().len(), report.round_trips),
            (0, round_trips)
        );
    }
}
