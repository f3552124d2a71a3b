//! What a plan shows of users' files and of Vault, and what may travel over plain HTTP.

use std::fs;

use crate::cli::{CLUSTER, Folder, holds};
use crate::inventory::{SESAME, inline};

const HOSTS: &str = "[kube_control_plane]\ncp1\n[kube_node]\nw1\n";
const PLAY: &str = "- hosts: w1\n  connection: local\n  gather_facts: false\n  tasks:\n";

/// With `open sesame` in the vaulted variable `pw`.
fn vaulted(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new(files);
    folder.write("hosts.ini", HOSTS);
    folder.write("key", "correct horse");
    let variables = "db: {port: 5432, password: '{{ pw }}'}\n";
    let variables = format!("{variables}pw: {}\n", inline(SESAME));
    folder.write("group_vars/all.yml", &variables);
    folder
}

/// All that `play` prints and logs.
fn play(folder: &Folder, flags: &str, status: i32) -> String {
    let line =
        format!("play -i hosts.ini site.yml --vault-password-file key --log-file log {flags}");
    let ran = folder.run(&line).exited(status);
    let log = fs::read_to_string(folder.path("log")).unwrap();
    [ran.out, ran.err, log].concat()
}

#[test]
fn a_users_file_is_shown_only_with_diff() {
    let tasks = "    - copy: {dest: '{{ playbook_dir }}/old', src: new}
    - lineinfile: {path: '{{ playbook_dir }}/other', line: plain-two, create: true}
";
    let site = format!("{PLAY}{tasks}");
    let files = [
        ("site.yml", &*site),
        ("old", "plain-zero\n"),
        ("new", "plain-one\n"),
    ];
    let folder = vaulted(&files);
    for flags in ["--check", "--check -vvv", "--check --output json"] {
        let shown = play(&folder, flags, 0);
        assert!(!shown.contains("plain-"), "{flags}: {shown}");
        holds(&shown, "/other");
    }
    holds(&play(&folder, "--check", 0), "-D shows");
    for flags in ["--check -D", "--check -D --output json"] {
        let shown = play(&folder, flags, 0);
        for line in ["-plain-zero", "+plain-one", "+plain-two"] {
            holds(&shown, line);
        }
    }
    let log = fs::read_to_string(folder.path("log")).unwrap();
    assert!(!log.contains("plain-"), "{log}");
}

#[test]
fn what_is_made_from_a_vaulted_value_is_masked() {
    let made = [
        "pw | b64encode",
        "('me:' ~ pw) | b64encode",
        "pw | hash('sha256')",
        "pw | upper | b64encode",
        "pw | urlencode",
        "pw.replace(' ', '_')",
        "pw[1:]",
        "[pw] | map('md5') | first",
        "db | to_json | b64encode",
        "db | checksum",
        "kept | reverse",
        "ran.stdout",
    ];
    let tasks = "    - set_fact: {kept: 'x{{ pw | b64encode }}'}
    - {shell: 'echo {{ pw }} | tr a-z b-za', register: ran}
    - template: {src: made.j2, dest: '{{ playbook_dir }}/made'}
    - debug: {msg: 'open {{ (db | dict2items | first).key }} {{ db | to_nice_json }}'}
";
    let template = String::from_iter(made.map(|one| format!("{{{{ {one} }}}}\n")));
    let site = format!("{PLAY}{tasks}");
    let folder = vaulted(&[("site.yml", &site), ("made.j2", &template)]);
    for flags in ["-D -v", "-D --output json"] {
        let shown = play(&folder, flags, 0);
        let written = fs::read_to_string(folder.path("made")).unwrap();
        assert!(written.starts_with("b3BlbiBzZXNhbWU=\n"), "{written}");
        for (expression, line) in made.iter().zip(written.lines()) {
            assert!(!shown.contains(line), "{expression}: {shown}");
        }
        // What only stood beside the secret stays readable.
        for words in ["+********", "open port", "5432"] {
            holds(&shown, words);
        }
        fs::remove_file(folder.path("made")).unwrap();
    }
}

#[test]
fn decoded_bytes_reach_a_file_whole_or_are_refused() {
    let tasks = "    - set_fact: {raw: \"{{ '/wCAw6k=' | b64decode }}\"}
    - copy: {dest: '{{ playbook_dir }}/copied', content: '{{ raw }}'}
    - template: {dest: '{{ playbook_dir }}/rendered', src: raw.j2}
    - lineinfile: {path: '{{ playbook_dir }}/edited', line: '{{ raw }}', create: true}
";
    let site = format!("{PLAY}{tasks}");
    let folder = vaulted(&[("site.yml", &site), ("raw.j2", "<{{ raw }}>")]);
    holds(&play(&folder, "", 1), "bytes that are not UTF-8");
    let read = |name: &str| fs::read(folder.path(name)).unwrap();
    assert_eq!(read("copied"), b"\xff\x00\x80\xc3\xa9");
    assert_eq!(read("rendered"), b"<\xff\x00\x80\xc3\xa9>");
    assert!(!folder.path("edited").exists());
}

#[test]
fn validate_renders_values_and_needs_vaults_password_for_them() {
    let addon =
        "addons:\n  web:\n    chart: oci://r.example/web\n    values:\n      a: '{{ pw }}'\n";
    let folder = vaulted(&[("cluster.yaml", &format!("{CLUSTER}{addon}"))]);
    folder.run("validate --vault-password-file key").exited(0);
    holds(
        &folder.run("validate").exited(2).err,
        "--vault-password-file",
    );

    let more = "      b: '{{ first }}'\n      c: '{{ second }}'\n";
    folder.write("cluster.yaml", &format!("{CLUSTER}{addon}{more}"));
    let said = folder
        .run("validate --vault-password-file key")
        .exited(2)
        .err;
    for words in ["cluster.yaml:10", "cluster.yaml:11", "!unsafe"] {
        holds(&said, words);
    }
    folder
        .run("validate --vault-password-file key -e first=1 -e second=2")
        .exited(0);
}

#[test]
fn validate_refuses_plain_http_with_credentials_or_without_a_checksum() {
    let sum = "ab".repeat(32);
    let folder = vaulted(&[]);
    let lock = format!(
        "format: 2\nkubernetes: 1.34.3\ndownloads:\n  \"http://a.invalid/pinned\": \"{sum}\"\n"
    );
    folder.write("cluster.lock", &lock);
    for (keys, fault) in [
        ("url: 'http://a.invalid/a'", "no checksum"),
        ("manifests: ['http://a.invalid/a']", "no checksum"),
        ("chart: 'http://a.invalid/a.tgz'", "no checksum"),
        ("chart: a, repo: 'http://a.invalid'", "no checksum"),
        (
            "url: 'http://me:hunter2@a.invalid/a', sha256: SUM",
            "credentials",
        ),
        ("url: 'http://a.invalid/a', sha256: SUM", ""),
        ("chart: a, repo: 'http://a.invalid', sha256: SUM", ""),
        ("url: 'http://a.invalid/pinned'", ""),
        ("url: 'http://127.0.0.1:1/a'", ""),
    ] {
        let addon = format!("addons: {{web: {{{}}}}}\n", keys.replace("SUM", &sum));
        folder.write("cluster.yaml", &format!("{CLUSTER}{addon}"));
        let ran = folder.run("validate");
        let said = ran.exited(if fault.is_empty() { 0 } else { 2 }).err;
        let is_placed = fault.is_empty() || said.contains("cluster.yaml:5");
        assert!(
            said.contains(fault) && is_placed && !said.contains("hunter2"),
            "{keys}: {said}"
        );
    }
}

#[test]
fn validate_refuses_a_registrys_credentials_over_plain_http() {
    let folder = vaulted(&[]);
    let registry = "{name: a.invalid, plain_http: true, username: me, password: hunter2}";
    let file = format!("{CLUSTER}runtime: {{registries: [{registry}]}}\n");
    folder.write("cluster.yaml", &file);
    let said = folder.run("validate").exited(2).err;
    assert!(
        said.contains("cluster.yaml:5") && said.contains("plain HTTP"),
        "{said}"
    );
}
