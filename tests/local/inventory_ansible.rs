//! Inventories read by both `provision` and Ansible. Neither connects, and neither has a network.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use provision::ansible::cfg::Config;
use provision::ansible::inventory::Inventory;
use serde_json::{Value, json};

use crate::cli::{Folder, Ran};
use crate::inventory::{inline, write_program};

const PROVISION: &str = env!("CARGO_BIN_EXE_provision");

static ANSIBLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let finder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/ansible");
    let ran = Ran::from(Command::new(finder).output().unwrap());
    ran.exited(0).out.trim().into()
});

fn offline(folder: &Path, program: &Path, words: &[&str]) -> Ran {
    let mut command = Command::new("unshare");
    command
        .arg("-n")
        .arg(program)
        .args(words)
        .current_dir(folder);
    let home = tempfile::tempdir().unwrap();
    command
        .env_clear()
        .env("HOME", home.path())
        .env("LC_ALL", "C.UTF-8");
    command
        .env("PATH", "/usr/bin:/bin")
        .output()
        .unwrap()
        .into()
}

fn ansible(folder: &Folder, program: &str, words: &[&str]) -> String {
    offline(&folder.path(""), &ANSIBLE.join(program), words)
        .exited(0)
        .out
}

/// Runs both with each line of arguments. YAML is compared as data, the rest byte for byte.
fn agree(folder: &Folder, lines: &[&str]) {
    let mut differences = String::new();
    for line in lines {
        let words = shlex::split(line).unwrap();
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let theirs = ansible(folder, "ansible-inventory", &words);
        let ours = offline(
            &folder.path(""),
            Path::new(PROVISION),
            &[&["inventory"], &*words].concat(),
        );
        let ours = ours.exited(0).out;
        let data = |text| {
            provision::base::yaml::parse(text, Path::new(""))
                .unwrap()
                .to_value()
        };
        let is_yaml = words.contains(&"--yaml") || words.contains(&"-y");
        if ours != theirs && !(is_yaml && data(&ours) == data(&theirs)) {
            let diff = similar::TextDiff::from_lines(&theirs, &ours);
            differences += &format!("{line}\n{}", diff.unified_diff());
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

/// One group at each level has children: among cousins, Ansible's order varies from run to run.
const HOSTS: &str = "\
loose\n[all]\nw2 own=line\n[web]\nw[1:3] port=80\n[db]\nd1.example.org:2222\nw3\n2001:db8::1\n[empty]\n\
[live:children]\ndb\n[site:children]\nweb\ndb\nempty\nlive\n[all:vars]\nlevel=all\n\
[db:vars]\nansible_group_priority=5\nlevel=db\n[web:vars]\nlevel=web\nfile=inventory\n";

const VALUES: &str = r#"
texts: ["yes", "1.30", "", "it's", "a: b", "é😀", "two\nlines", "~/x", "- y", "0644", "{{ x }}"]
nested: {b: [[1, 2.5], {c: null}], a: {}, "1": true}
raw: !unsafe "{{ y }}"
file: inventory-all
"#;

fn estate() -> Folder {
    let folder = Folder::new(&[
        ("inv/10-hosts", HOSTS),
        (
            "inv/20-more.yml",
            "cache:\n  hosts:\n    c1:\n    w1: {port: 81}\n",
        ),
        ("inv/notes.md", "not an inventory"),
        ("inv/group_vars/all.yml", VALUES),
        (
            "inv/group_vars/web/a.yml",
            "file: inventory-web\nboth: inventory-web",
        ),
        ("inv/group_vars/empty.yml", "unused: 1"),
        ("inv/host_vars/w2.yml", "own: inventory\nmine: inventory"),
        ("book/group_vars/all.yml", "file: book-all\nboth: book-all"),
        ("book/group_vars/site.yml", "both: book-site"),
        ("book/host_vars/w2.yml", "own: book"),
        ("group_vars/db.yml", "working: folder"),
        ("vars.yml", "from_file: [1]\nn: file"),
        ("retry", "w1\n\nc1\n"),
    ]);
    let listing = r#"{"cloud": {"hosts": ["v1", "w1"], "vars": {"x": 1}}, "_meta": {"hostvars": {"v1": {"y": 2}}}}"#;
    write_program(&folder, "cloud", &format!("echo '{listing}'"));
    folder
}

#[test]
#[ignore = "runs Ansible"]
fn listings_graphs_and_precedence_agree() {
    agree(
        &estate(),
        &[
            "-i inv -i cloud -i x1,x2:2200 --list --playbook-dir book",
            "-i inv --list --export -l @retry,db",
            "-i inv --list --yaml -l 'all:!db'",
            "-i inv --list -y --export --playbook-dir book",
            "-i inv --graph --vars",
            "-i inv --graph site -l w1",
            r#"-i inv --host 'web[1]' -e @vars.yml -e '{"n": 2, "own": [no]}' -e '{y: 1.0}' -e "a=1 b='x y' t={{ u | v }}" -e 'c=a\tb\d\x41 d="q\"r" e= f=g=h'"#,
        ],
    );
}

#[test]
#[ignore = "runs Ansible"]
fn patterns_select_the_same_hosts_in_the_same_order() {
    let patterns = "all * site live:web web:&db site:&web:!w1 !web &db !w2,web ungrouped w* w** *b w? \
        w[13] w[!1] *.example.* ~w[12] ~(w|d)1 ~(?!w).*1$ ~eb web[0] web[-1] web[0:1] web[1:] web[1:9] \
        web[7:9] all[2:4] w*[1] empty empty[0] nothing web:nothing web:!nothing web:&nothing \
        2001:db8::1 db,!2001:db8::1 d1.example.org localhost web,127.0.0.1 web[0]:db[1:]";
    let patterns = Vec::from_iter(patterns.split(' ').chain(["w1 w3", " db , w1 "]));
    let script = "import json, sys\n\
        from ansible.plugins.loader import init_plugin_loader\n\
        from ansible.inventory.manager import InventoryManager\n\
        from ansible.parsing.dataloader import DataLoader\n\
        init_plugin_loader()\n\
        new = lambda: InventoryManager(DataLoader(), ['inv'])\n\
        print(json.dumps([[h.name for h in new().get_hosts(p)] for p in sys.argv[1:]]))";
    let folder = estate();
    let theirs = ansible(&folder, "python", &[&["-c", script], &*patterns].concat());
    let theirs: Vec<Vec<String>> = serde_json::from_str(&theirs).unwrap();
    assert_eq!(theirs.len(), patterns.len());
    let inventory = Inventory::load(&[folder.path("inv")]).unwrap();
    let differences = patterns.iter().zip(theirs).filter_map(|(pattern, theirs)| {
        let ours = inventory.select_leniently(pattern).unwrap().hosts;
        (ours != theirs).then(|| format!("{pattern}: {ours:?}, not {theirs:?}\n"))
    });
    assert_eq!(String::from_iter(differences), "");
}

#[test]
#[ignore = "runs Ansible"]
fn what_ansible_vault_writes_is_read_alike() {
    let folder = Folder::new(&[
        ("hosts", "[web]\na x=1\n"),
        ("group_vars/web/vault.yml", VALUES),
        ("extra.yml", "sixteen: bytes.\n"),
        ("value", "two\nlines é"),
        ("one", " pass wörd \n"),
    ]);
    write_program(&folder, "two", "echo ' other '");
    ansible(
        &folder,
        "ansible-vault",
        &["encrypt", "--vault-id", "one", "hosts", "extra.yml"],
    );
    ansible(
        &folder,
        "ansible-vault",
        &[
            "encrypt",
            "--vault-id",
            "prod@two",
            "group_vars/web/vault.yml",
            "value",
        ],
    );
    let value = std::fs::read_to_string(folder.path("value")).unwrap();
    folder.write("host_vars/a.yml", &format!("secret: {}\n", inline(&value)));
    let flags = "-i hosts --vault-password-file one --vault-id prod@two -e @extra.yml";
    let lines =
        ["--list", "--graph --vars", "--host a --yaml"].map(|action| format!("{flags} {action}"));
    agree(&folder, &lines.each_ref().map(String::as_str));
}

#[test]
#[ignore = "runs Ansible"]
fn ansible_cfg_is_read_alike() {
    let text = "# comment\n[defaults] ; why\nInventory: a,\n  /b\nforks=7 ; more\nremote_user = \"o;ps\"\n\
        roles_path = roles:/opt/$UNSET_NAME\n\n[privilege_escalation]\n  become = Yes\n  become_user = a # b\n";
    let folder = Folder::new(&[("ansible.cfg", text)]);
    let dump = ansible(
        &folder,
        "ansible-config",
        &["dump", "--only-changed", "--format", "json"],
    );
    let dump: Vec<Value> = serde_json::from_str(&dump).unwrap();
    let file = folder.path("ansible.cfg").canonicalize().unwrap();
    let ours = Config::parse(text, Some(file), Default::default()).unwrap();
    for (name, value) in [
        ("DEFAULT_HOST_LIST", json!(ours.inventory)),
        ("DEFAULT_FORKS", json!(ours.forks)),
        ("DEFAULT_ROLES_PATH", json!(ours.roles_path)),
        ("DEFAULT_BECOME", json!(ours.escalate)),
        ("DEFAULT_BECOME_USER", json!(ours.become_user)),
        (
            "DEFAULT_REMOTE_USER",
            json!(ours.get(&["defaults.remote_user"], &[]).unwrap().text),
        ),
    ] {
        let theirs = dump.iter().find(|setting| setting["name"] == name).unwrap();
        assert_eq!(theirs["value"], value, "{name}");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn shared_inventories_list_as_in_ansible() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/inventories");
    let cases = cases.read_dir().unwrap().map(|case| case.unwrap().path());
    let cases = Vec::from_iter(cases.filter(|case| case.is_dir()));
    assert!(cases.len() >= 48, "only {} cases", cases.len());
    for case in cases {
        let read = |name| std::fs::read_to_string(case.join(name)).unwrap_or_default();
        let source = read("SOURCE");
        let entry = source
            .lines()
            .find_map(|line| line.strip_prefix("entry: "))
            .unwrap();
        let ran = offline(
            &case,
            Path::new(PROVISION),
            &["inventory", "-i", entry, "--list"],
        );
        if read("expected.err").contains("Unable to parse") {
            let errors = ran.exited(2).err;
            let (_, after) = errors.split_once(&format!("{entry}:")).unwrap();
            assert!(after.starts_with(|c: char| c.is_ascii_digit()), "{errors}");
            continue;
        }
        let [ours, theirs] = [ran.exited(0).out, read("expected.json")]
            .map(|text| serde_json::from_str::<Value>(&text).unwrap());
        assert!(ours == theirs, "{} differs", case.display());
    }
}
