//! The commands as a user types them, where they need no hosts.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;

pub(crate) const CLUSTER: &str = "\
apiVersion: provision/v1
name: demo
kubernetes: {version: 1.34.3}
inventory: hosts.ini
";

const HOSTS: &str = "[kube_control_plane]\ncp1\n[kube_node]\nw1\n";

/// A working folder that is also the home folder, so that nothing of the real user's is read.
pub(crate) struct Folder(tempfile::TempDir);

pub(crate) struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub(crate) fn new(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        files
            .iter()
            .for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn valid() -> Self {
        Self::new(&[("cluster.yaml", CLUSTER), ("hosts.ini", HOSTS)])
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_provision"));
        command.args(arguments.split_whitespace()).env_clear();
        command.current_dir(&self.0).env("HOME", self.0.path());
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Ran {
        self.run_with_input(arguments, "")
    }

    pub(crate) fn run_with_input(&self, arguments: &str, input: &str) -> Ran {
        let mut command = assert_cmd::Command::from_std(self.command(arguments));
        command.write_stdin(input).output().unwrap().into()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().expect("killed by a signal"),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exited(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        self.out.lines().map(parse).collect()
    }

    pub(crate) fn summary(&self) -> Value {
        let last = self.events().pop().unwrap();
        assert_eq!(last["event"], "summary", "{}", self.out);
        last
    }
}

#[track_caller]
pub(crate) fn holds(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

#[test]
fn every_command_has_examples_that_fit_80_columns() {
    let folder = Folder::new(&[]);
    let help = folder.run("--help").exited(0).out;
    assert_eq!(folder.run("").err, help);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next());
    let commands: Vec<&str> = commands.filter(|name| *name != "help").collect();
    assert!(commands.contains(&"apply"));
    for command in commands.into_iter().chain([""]) {
        let help = folder.run(&format!("{command} --help")).exited(0).out;
        holds(&help, "Example");
        assert!(help.lines().all(|line| line.len() <= 80), "{help}");
    }
}

#[test]
fn bad_usage_gets_a_suggestion() {
    let folder = Folder::valid();
    for (arguments, said) in [
        ("aply cluster.yaml", "'apply'"),
        ("-v valdate", "'validate'"),
        ("plan --exitcode", "'--exit-code'"),
        ("cluster.yaml --exit-code", "--check"),
        ("plan -f 0", "1 or more"),
        ("plan --timeout soon", "such as 90s"),
        ("plan --log-file absent/run.log", "cannot write the log"),
        ("plan -K", "a line of standard input"),
        ("missing.yaml", "provision init"),
    ] {
        let ran = folder.run(arguments).exited(2);
        holds(&ran.err, said);
        assert_eq!(ran.out, "");
        let ran = folder.run(&format!("{arguments} --output json")).exited(2);
        assert_eq!(ran.summary()["failed"], 1);
    }
}

#[test]
fn every_command_reports_all_bad_input_together() {
    let bad = CLUSTER.replace("1.34.3", "latest") + "netwrok: {}\nruntime: {name: docker}\n";
    let folder = Folder::new(&[("cluster.yaml", &bad), ("hosts.ini", HOSTS)]);
    for command in [
        "",
        "apply",
        "plan",
        "validate",
        "status",
        "verify",
        "diagnose",
        "kubeconfig",
        "graph",
    ] {
        let ran = folder.run(&format!("{command} cluster.yaml")).exited(2);
        for line in [3, 5, 6] {
            holds(&ran.err, &format!("error: cluster.yaml:{line}: "));
        }
        assert_eq!(ran.out, "");
    }
    let ran = folder.run("--output json cluster.yaml").exited(2);
    let lines: Vec<Value> = ran.events().iter().map(|e| e["line"].clone()).collect();
    assert_eq!(lines[..3], [3, 5, 6]);
    let summary = r#"{"event":"summary","ok":0,"changed":0,"failed":3,"hosts":{}}"#;
    assert_eq!(ran.out.lines().last(), Some(summary));
}

#[test]
fn validate_fails_on_a_version_that_cannot_be_installed_and_warns_of_a_doubtful_one() {
    let folder = Folder::valid();
    for (version, status, said) in [
        (
            "1.32",
            0,
            "Kubernetes 1.32 reached its end of life on 2026-02-28",
        ),
        (
            "1.38.1",
            0,
            "Kubernetes 1.38 is newer than this provision knows",
        ),
        ("1.38", 2, "name a newer release in full"),
        ("1.30", 2, "the catalogue has no Kubernetes 1.30"),
        ("1.99.1", 2, "the catalogue has no Kubernetes 1.99.1"),
    ] {
        folder.write("cluster.yaml", &CLUSTER.replace("1.34.3", version));
        let ran = folder.run("validate").exited(status);
        holds(&ran.err, said);
        holds(&ran.err, "cluster.yaml:");
    }
    let ran = folder.run("graph").exited(0);
    holds(&ran.err, "the catalogue has no Kubernetes 1.99");
    let ran = folder.run("plan --output json").exited(2);
    holds(&ran.err, "the catalogue has no Kubernetes 1.99");
    assert!(!ran.err.contains("warning"), "{}", ran.err);
    assert_eq!(ran.summary()["hosts"]["w1"]["unknown"], 0);
}

#[test]
fn init_writes_files_that_validate_and_never_overwrites() {
    let folder = Folder::new(&[]);
    let init = "init --out new --name prod 192.0.2.1 ops@192.0.2.2:2222";
    holds(&folder.run(init).exited(0).out, "new/hosts.ini");
    let ran = folder.run("validate new/cluster.yaml").exited(0);
    holds(&ran.out, "cluster prod, 2 hosts");
    holds(&folder.run(init).exited(2).err, "already exists");
    assert!(!folder.path(".local").exists(), "an offline command logged");
}

#[test]
fn graph_schema_and_completions_print_documents() {
    let folder = Folder::valid();
    let dot = folder.run("graph").exited(0).out;
    assert!(
        dot.starts_with("digraph ") && dot.contains("\"w1: "),
        "{dot}"
    );
    let mermaid = folder.run("graph --format mermaid").exited(0).out;
    assert!(mermaid.starts_with("flowchart "), "{mermaid}");
    let schema: Value = serde_json::from_str(&folder.run("schema").exited(0).out).unwrap();
    assert!(schema["properties"]["kubernetes"].is_object());
    for shell in ["bash", "zsh", "fish"] {
        let script = folder.run(&format!("completions {shell}")).exited(0).out;
        holds(&script, "ask-become-pass");
    }
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let folder = Folder::valid();
    for command in ["schema", "completions bash", "graph", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        Ran::from(folder.command(command).stdout(writer).output().unwrap()).exited(0);
    }
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let ran = Ran::from(folder.command("schema").stdout(full).output().unwrap());
    holds(&ran.exited(1).err, "cannot write to standard output");
}

#[test]
fn every_example_validates() {
    let examples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/inventory")).unwrap();
    let files: Vec<_> = examples
        .map(|entry| entry.unwrap().path().join("cluster.yaml"))
        .filter(|file| file.exists())
        .collect();
    assert!(files.len() >= 3);
    for file in files {
        let output = Folder::new(&[])
            .command("validate")
            .arg(&file)
            .output()
            .unwrap();
        assert!(output.status.success(), "{file:?}: {output:?}");
    }
}

#[test]
fn a_fault_in_the_file_hides_none_in_its_bundle_or_roles() {
    let folder = Folder::valid();
    folder.write(
        "cluster.yaml",
        &format!(
            "{CLUSTER}netwrok: {{}}\nartifacts: {{bundle: absent}}\nroles: [{{role: mine}}]\n"
        ),
    );
    folder.write(
        "roles/mine/tasks/main.yml",
        "- cpoy: {dest: /a, content: b}\n",
    );
    let ran = folder.run("validate").exited(2);
    for words in ["netwrok", "absent", "cpoy"] {
        holds(&ran.err, words);
    }
}

#[test]
fn a_role_is_placed_by_its_anchors_and_a_cycle_is_printed() {
    let folder = Folder::valid();
    folder.write("roles/mine/tasks/main.yml", "- debug: {msg: hello}\n");
    let with = |anchors: &str| {
        folder.write(
            "cluster.yaml",
            &format!("{CLUSTER}roles: [{{role: mine, {anchors}}}]\n"),
        );
        folder.run("validate")
    };
    with("after: runtime, before: kubelet").exited(0);
    holds(
        &with("before: kublet").exited(2).err,
        "did you mean `kubelet`?",
    );
    // The worker runs no etcd, so its next step stands in, and that comes before its kubelet too.
    let ran = with("hosts: w1, after: kubelet, before: etcd").exited(2);
    for words in ["cycle", "w1: mine", "w1: runtime", "w1: kubelet"] {
        holds(&ran.err, words);
    }
}

#[test]
fn values_that_would_leave_the_cluster_unusable_are_refused() {
    let folder = Folder::valid();
    for (settings, status) in [
        ("apiserver: {extra_args: {anonymous-auth: false}}", 2),
        ("apiserver: {extra_args: {anonymous-auth: true}}", 0),
        ("scheduler: {extra_args: {bind-address: 192.0.2.1}}", 2),
        ("scheduler: {extra_args: {bind-address: 0.0.0.0}}", 0),
        ("kubelet: {config: {healthzPort: 1}}", 2),
        ("kubelet: {config: {port: 10250}}", 0),
        ("kubelet: {config: {enableServer: false}}", 2),
    ] {
        folder.write(
            "cluster.yaml",
            &CLUSTER.replace("1.34.3", &format!("1.34.3, {settings}")),
        );
        folder.run("validate").exited(status);
    }
}
