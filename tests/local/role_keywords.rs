//! Task keywords, through a real sshd. The roles check themselves with `assert`.

use serde_json::json;

use crate::role_bench::Bench;
use crate::role_run::Site;

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn results_are_registered_and_judged() {
    let tasks = r#"
- name: echo
  command: {argv: [printf, "%s|", "{{ odd }}", 1.30, "{{ '{{ 1 }}' }}"]}
  register: echoed
  changed_when: false
- name: env
  shell: {cmd: 'read -r line; echo "$line $A $B"; [[ a ]] && exit 3', stdin: in, executable: /bin/bash}
  environment: [{A: "{{ odd }}"}, {B: 2}]
  register: env
  failed_when: env.rc != 3
- {name: ignored, command: no-such-program, register: ignored, ignore_errors: true}
- name: retry
  shell: echo >>tries; wc -l <tries chdir="{{ d }}"
  register: counted
  until: counted.stdout | int == 3
  delay: 0
- name: loop
  command: echo {{ n }}{{ at }}
  loop: [a, b]
  loop_control: {loop_var: n, index_var: at}
  when: n != 'a'
  register: looped
- block:
    - {name: breaks, fail: {msg: broke}}
    - {name: never, debug: {}}
  rescue: [{name: rescue, set_fact: {why: "{{ ansible_failed_result.msg }}"}}]
  always: [{name: always, debug: {var: why}}]
- {name: absent, debug: {}, loop: "{{ nothing }}", when: nothing is defined}
- assert:
    that:
      - "echoed.stdout == odd ~ '|1.30|{' ~ '{ 1 }}|'"
      - env.stdout_lines == ['in ' ~ odd ~ ' 2']
      - ignored is failed and ignored.rc == 127
      - counted.attempts == 3
      - looped.results[0] is skipped and looped.results[1].stdout == 'b1' and looped is changed
      - why == 'broke'
"#;
    let report = Site::new()
        .apply(&Bench::new(tasks, ""), json!({"odd": "a 'b' $(c) \\"}))
        .await;
    assert_eq!(
        report.tasks(),
        "echo:ok env:changed ignored:changed retry:changed loop:changed rescue:ok always:ok absent:skipped assert:ok"
    );
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_failure_names_its_task_line_and_output() {
    let bench = Bench::new(
        "- debug:\n- name: Break {{ 1 }}\n  shell: echo why >&2; exit 4\n",
        "",
    );
    let failure = Site::new().apply(&bench, json!({})).await.end.unwrap_err();
    assert_eq!(failure.task.as_deref(), Some("Break 1"));
    assert!(
        failure
            .source
            .as_ref()
            .unwrap()
            .to_string()
            .ends_with("r/tasks/main.yml:2")
    );
    assert_eq!(
        (
            failure.output.as_str(),
            failure.message.ends_with("status 4")
        ),
        ("why", true)
    );
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_plan_guesses_nothing() {
    let tasks = r#"
- {name: bare, shell: touch bare, args: {chdir: "{{ d }}"}}
- {name: asks, command: echo x, register: answer, check_mode: false}
- {name: fact, set_fact: {text: "{{ answer.stdout }}"}}
- {name: write, copy: {dest: "{{ d }}/f", content: "{{ text | default('y') }}"}, notify: after}
- {name: look, stat: {path: "{{ d }}/f"}, register: found}
- {include_tasks: "{{ text }}.yml"}
- {name: later, debug: {msg: "{{ set_by_the_include }}"}}
- {name: sure, copy: {dest: "{{ d }}/new/g", content: z}}
"#;
    let (site, bench) = (Site::new(), Bench::new(tasks, "- {name: after, debug: {}}"));
    assert_eq!(
        site.plan(&bench, json!({})).await.tasks(),
        "bare:changed asks:unknown fact:unknown write:unknown look:unknown include_tasks:unknown \
         later:unknown sure:changed after:unknown"
    );
    assert_eq!(site.list(""), [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn hidden_tasks_show_nothing() {
    let tasks = r#"
- {copy: {dest: "{{ d }}/a", content: "{{ word }}"}, diff: false}
- {copy: {dest: "{{ d }}/b", content: "{{ word }}"}, check_mode: true, diff: false}
- no_log: true
  block:
    - {copy: {dest: "{{ d }}/{{ item }}", content: "{{ item }}"}, loop: ["{{ word }}"]}
    - debug: {var: word}
    - {shell: "echo {{ item }}; false", loop: ["{{ word }}"]}
"#;
    let site = Site::new();
    let report = site
        .apply(&Bench::new(tasks, ""), json!({"word": "sesame"}))
        .await;
    let shown = format!("{:?} {:?}", report.events, report.end.unwrap_err());
    assert!(!shown.contains("sesame"), "{shown}");
    assert_eq!(site.list(""), ["a", "sesame"]);
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn dependencies_and_includes_see_the_right_variables() {
    let tasks = r#"
- set_fact: {fact: set}
- {include_tasks: "{{ item }}.yml", loop: [part], when: done is undefined, vars: {given: "{{ item }}"}}
- {include_tasks: again.yml, vars: {unused: 1}}
"#;
    let part = r#"
- set_fact: {done: true}
- {name: "{{ [given, default, var, param, fact, from_base] | join('-') }}", debug: {}}
"#;
    let bench = Bench::of(&[
        (
            "r/meta/main.yml",
            "dependencies: [base, {role: base}, {role: base, default: called}]",
        ),
        ("r/tasks/main.yml", tasks),
        ("r/tasks/part.yml", part),
        ("r/tasks/again.yml", "- include_tasks: again.yml"),
        ("r/defaults/main.yml", "{default: own, var: default}"),
        ("r/vars/main.yml", "{var: var, param: var}"),
        (
            "base/defaults/main.yml",
            "{default: base, from_base: shared}",
        ),
        (
            "base/tasks/main.yml",
            "- {name: '{{ role_name }}-{{ default }}', debug: {}}",
        ),
    ]);
    let mut report = Site::new()
        .apply(&bench, json!({"param": "param", "fact": "param"}))
        .await;
    let failure = std::mem::replace(&mut report.end, Ok(Default::default())).unwrap_err();
    assert!(failure.message.contains("without end"), "{failure}");
    assert_eq!(
        report.tasks(),
        "base-base:ok base-called:ok set_fact:ok set_fact:ok part-own-var-param-set-shared:ok"
    );
}
