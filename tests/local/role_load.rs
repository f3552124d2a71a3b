//! Faults in a role are found when it is loaded, all together.

use provision::ansible::role::Library;

use crate::role_bench::library;

#[track_caller]
fn assert_faults(files: &[(&str, &str)], expected: &[&str]) {
    let (folder, library) = library(files);
    let problems = library.load("r").unwrap_err();
    let shown = problems.to_string().replace("\n  help:", ";");
    let shown = shown.replace(&format!("{}/", folder.path().display()), "");
    assert_eq!(problems.0.len(), expected.len(), "{shown}");
    for part in expected {
        assert!(shown.contains(part), "no {part:?} in:\n{shown}");
    }
}

#[test]
fn every_fault_is_reported_with_its_line() {
    let tasks = "\
- cpoy: {dest: /a}
- copy: {dets: /a, content: x}
- file: {path: /a, state: directroy}
- file: path=/a mode=0999
- {command: ls, wehn: true}
- {command: ls, notify: restart ngnix}
- {command: 'ls {{ a | qoute }}'}
- {command: ls, when: a ==}
- template: {src: a.j2, dest: /a}
- template: {src: b.j2x, dest: /a}
- {command: ls, shell: ls}
- {block: [], loop: [1]}
- import_tasks: main.yml
- service: {name: a}
- just words
";
    assert_faults(
        &[
            ("r/tasks/main.yml", tasks),
            (
                "r/handlers/main.yml",
                "- {name: restart nginx, command: ls}",
            ),
            ("r/templates/a.j2", "one\ntwo {% endif %}\n"),
            ("r/templates/b.j2", ""),
            ("r/defaults/main.yml", "a: 1\nb: '{{ a'\n"),
        ],
        &[
            "r/tasks/main.yml:1: `cpoy` is not a supported module or keyword; did you mean `copy`?",
            "main.yml:2: `copy` has no argument `dets`; did you mean `dest`?",
            "main.yml:3: `state` cannot be `directroy`: did you mean `directory`?",
            "main.yml:4: `mode` must be like",
            "main.yml:5: `wehn` is not a supported module or keyword; did you mean `when`?",
            "main.yml:6: there is no handler `restart ngnix`; did you mean `restart nginx`?",
            "main.yml:7: there is no filter `qoute`; did you mean `quote`?",
            "main.yml:8: template syntax",
            "r/templates/a.j2:2: template syntax",
            "main.yml:10: there is no file `b.j2x` in r/templates; did you mean `b.j2`?",
            "main.yml:11: one task cannot be both",
            "main.yml:12: `loop` has no effect on `block`",
            "main.yml:13: files import each other: tasks/main.yml -> tasks/main.yml",
            "main.yml:14: `service` needs `state` or",
            "main.yml:15: a task needs a module",
            "r/defaults/main.yml:2: template syntax",
        ],
    );
}

#[test]
fn a_cycle_of_dependencies_is_printed() {
    assert_faults(
        &[
            ("r/meta/main.yml", "dependencies: [one, thre]"),
            ("one/meta/main.yml", "dependencies: [{role: three}]"),
            ("three/meta/main.yml", "dependencies:\n  - one"),
        ],
        &[
            "three/meta/main.yml:2: roles depend on each other: one -> three -> one",
            "there is no role `thre`; did you mean `three`?",
        ],
    );
}

#[test]
fn files_load_as_people_save_them() {
    let tasks = "\u{feff}---\r\n- name: a\r\n  ansible.posix.sysctl: name=a.b value=1";
    let (_folder, library) = library(&[("r/tasks/main.yaml", tasks), ("r/vars/main.yml", "---\n")]);
    assert_eq!(library.load("r").unwrap().name(), "r");
}

#[test]
fn the_built_in_roles_load() {
    let library = Library::built_in();
    for name in library.names() {
        library
            .load(&name)
            .unwrap_or_else(|problems| panic!("{problems}"));
    }
    assert!(library.load("no-such-role").is_err());
}
