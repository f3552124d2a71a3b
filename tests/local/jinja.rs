//! Ansible and the library evaluate every case of `jinja/cases.txt`, and must agree.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use provision::ansible::inventory::Inventory;
use provision::ansible::template::{Error, Scope, Templar, Vars};
use provision::base::problem::Location;
use provision::base::yaml;
use serde_json::{Value, json};

struct Case {
    written: String,
    must_fail: bool,
    form: Form,
}

enum Form {
    Text(String),
    Condition(String),
    Loop(String, Value),
}

fn read_cases(folder: &Path) -> Vec<Case> {
    let text = std::fs::read_to_string(folder.join("cases.txt")).unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let read = |(index, written): (usize, &str)| {
        let case = written
            .strip_prefix("fails ")
            .unwrap_or(written)
            .replace('⏎', "\n");
        let form = match case.split_once(' ').unwrap_or_default() {
            ("text", text) => Form::Text(text.to_owned()),
            ("when", condition) => Form::Condition(condition.to_owned()),
            ("file", text) => {
                std::fs::write(folder.join(format!("templates/{index}.j2")), text).unwrap();
                Form::Text(format!("{{{{ lookup('template', '{index}.j2') }}}}"))
            }
            (keyword, terms) if keyword.starts_with("with_") => Form::Loop(
                keyword.to_owned(),
                yaml::parse(terms, folder).unwrap().to_value(),
            ),
            _ => Form::Text(format!("{{{{ {case} }}}}")),
        };
        Case {
            written: written.to_owned(),
            must_fail: written.starts_with("fails "),
            form,
        }
    };
    lines
        .flat_map(|line| line.split(" ;; "))
        .enumerate()
        .map(read)
        .collect()
}

/// A task for each case would take long, so one template gives the JSON of all the texts that have any.
const EVALUATE: &str = "{% set all = {} %}{% for name in texts %}{% set json = texts[name] | to_json %}\
    {{ all.update({name: json} if json | type_debug == 'str' else {}) }}{% endfor %}{{ all }}";

/// Its tasks only set facts, so nothing is connected to.
fn playbook(cases: &[Case]) -> Value {
    let (mut texts, mut valid, mut tasks) = (Vars::new(), Vec::new(), Vec::new());
    for (index, case) in cases.iter().enumerate() {
        let name = format!("case_{index}");
        let (keyword, value) = match &case.form {
            Form::Text(text) => {
                valid.extend((!case.must_fail).then(|| name.clone()));
                texts.insert(name, text.as_str().into());
                continue;
            }
            Form::Condition(condition) => ("when", json!(condition)),
            Form::Loop(keyword, terms) => (keyword.as_str(), terms.clone()),
        };
        tasks.push(json!({"set_fact": {"value": 0}, keyword: value, "register": name}));
    }
    tasks.push(json!({"set_fact": {"case_all": EVALUATE}, "vars": {"texts": texts}}));
    // The others hold `omit`, or else this gives their errors.
    tasks.push(json!({
        "set_fact": {"value": "{{ texts[item] }}"}, "loop": "{{ valid | difference(case_all) }}",
        "vars": {"texts": texts, "valid": valid}, "register": "case_others",
    }));
    let report = "RESULTS {{ dict(done | zip(q('vars', *done))) | to_json | b64encode }} ";
    tasks
        .push(json!({"debug": {"msg": report}, "vars": {"done": "{{ q('varnames', '^case_') }}"}}));
    json!([{
        "hosts": "a.test", "gather_facts": false, "ignore_errors": true,
        "vars_files": ["variables.yml"], "tasks": tasks,
    }])
}

fn ask_ansible(folder: &Path, cases: &[Case]) -> Vec<Result<Value, String>> {
    use base64::Engine as _;
    let mut finder = Command::new("tests/lab/ansible");
    let programs = finder.stderr(Stdio::inherit()).output().unwrap();
    assert!(programs.status.success(), "Ansible could not be installed");
    let program =
        Path::new(String::from_utf8_lossy(&programs.stdout).trim()).join("ansible-playbook");
    std::fs::write(
        folder.join("site.yml"),
        provision::ansible::template::to_yaml(&playbook(cases)),
    )
    .unwrap();
    let mut ansible = Command::new("unshare");
    ansible
        .arg("-n")
        .arg(program)
        .args(["-i", "hosts.ini", "site.yml"])
        .current_dir(folder);
    ansible
        .env("ANSIBLE_HOME", folder.join("home"))
        .env("LC_ALL", "C.UTF-8");
    let output = ansible.stdin(Stdio::null()).output().unwrap();
    let shown = String::from_utf8_lossy(&output.stdout);
    let Some(encoded) = shown
        .split("\"RESULTS ")
        .nth(1)
        .and_then(|rest| rest.split(' ').next())
    else {
        panic!("{shown}{}", String::from_utf8_lossy(&output.stderr));
    };
    let decoded = base64::engine::general_purpose::STANDARD
        .decode(encoded)
        .unwrap();
    let results: Value = serde_json::from_slice(&decoded).unwrap();
    let others = results["case_others"]["results"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let answer = |(index, case): (usize, &Case)| {
        let name = format!("case_{index}");
        if let Some(json) = results["case_all"][&name].as_str() {
            return Ok(serde_json::from_str(json).unwrap());
        }
        let result = others
            .iter()
            .find(|other| other["item"] == name)
            .or(results.get(&name));
        let result = result.ok_or("it has no value")?;
        match case.form {
            _ if result["failed"] == true => Err(result["msg"].to_string()),
            Form::Text(_) => Ok(result["ansible_facts"]["value"].clone()),
            Form::Condition(_) => Ok(json!(result["skipped"] != true)),
            Form::Loop(..) => Ok(result["results"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|turn| turn["item"].clone())
                .collect()),
        }
    };
    cases.iter().enumerate().map(answer).collect()
}

fn ask_library(scope: &Scope, case: &Case, at: &Location) -> Result<Value, Error> {
    match &case.form {
        Form::Text(text) => scope.resolve(&json!(text), at).map(Value::from),
        Form::Condition(condition) => scope.holds(condition, at).map(Value::from),
        Form::Loop(keyword, terms) => scope
            .lookup(&keyword["with_".len()..], terms, at)
            .map(Value::from),
    }
}

#[test]
#[ignore = "needs root and Ansible"]
fn templates_give_what_ansible_gives() {
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().join("jinja");
    assert!(
        Command::new("cp")
            .args(["-r", "tests/local/jinja"])
            .arg(&folder)
            .status()
            .unwrap()
            .success()
    );
    let cases = read_cases(&folder);
    let inventory = Arc::new(Inventory::load(&[folder.join("hosts.ini")]).unwrap());
    let variables = yaml::load(&folder.join("variables.yml"))
        .unwrap()
        .to_value();
    let scope = (Templar::new(inventory, Vars::new()).scope("a.test"))
        .with_vars(variables.as_object().unwrap().clone())
        .with_search_path(vec![folder.clone()]);
    let at = Location::new(folder.join("site.yml"), 1);

    let mut differences = Vec::new();
    for (case, theirs) in cases.iter().zip(ask_ansible(&folder, &cases)) {
        match (theirs, ask_library(&scope, case, &at)) {
            (Ok(theirs), Ok(ours)) if theirs == ours && !case.must_fail => {}
            (Err(_), Err(_)) if case.must_fail => {}
            (theirs, ours) => {
                let (theirs, ours) = (theirs.map(|v| v.to_string()), ours.map(|v| v.to_string()));
                let ours = ours.unwrap_or_else(|error| format!("{error:?}"));
                let theirs = theirs.unwrap_or_else(|error| format!("fails: {error}"));
                differences.push(format!(
                    "{}\n  Ansible:   {theirs}\n  provision: {ours}",
                    case.written
                ));
            }
        }
    }
    println!("{} cases, {} differ", cases.len(), differences.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
