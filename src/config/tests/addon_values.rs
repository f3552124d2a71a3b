//! An addon's `values` as templates.

use serde_json::{Value, json};

use super::*;
use crate::config::addon::Source;
use crate::config::entry::Facts;

const PLANES: &str = "[kube_control_plane]\ncp1 zone=a only=1\ncp2 zone=b\n[kube_node]\nw1 site=far\n\
    [kube_control_plane:vars]\nsite=lyon\ncount=3\nindirect={{ site }}-db\n";

/// What the chart gets, or the fault. The file loads either way.
fn given(keys: &str) -> Result<Value, String> {
    let file = format!("{HEAD}addons:\n  web:\n    chart: oci://r.example/web\n    {keys}\n");
    let files = [("cluster.yaml", file.as_str()), ("hosts.ini", PLANES)];
    let cluster = load_files(&files, &Overrides::default()).unwrap();
    let addon = cluster.addons[0].addon(&Facts::offline(&cluster));
    let addon = addon.map_err(|fault| format!("{fault} {:?}", fault.help))?;
    let [Source::Chart(chart)] = &addon.sources[..] else {
        panic!("{addon:?}");
    };
    let values = chart.values.clone().unwrap_or_default();
    assert_eq!(values, addon.values, "manifests see the same");
    Ok(values.into())
}

#[test]
fn values_are_rendered_with_the_control_planes_variables() {
    for (written, expected) in [
        ("'{{ indirect }}'", json!("lyon-db")),
        ("'{{ count | int }}'", json!(3)),
        ("'{{ count | string }}'", json!("3")),
        (
            "\"{{ {'b': [true, none, 1.5, 'y']} }}\"",
            json!({"b": [true, null, 1.5, "y"]}),
        ),
        ("[1, '{{ absent | default(omit) }}']", json!([1])),
        ("{'{{ site }}': 1}", json!({"lyon": 1})),
        ("'{{ hostvars.cp1.zone }}'", json!("a")),
        (
            "!unsafe '{{ .Release.Name }}'",
            json!("{{ .Release.Name }}"),
        ),
        ("!unsafe {b: ['{{ c }}']}", json!({"b": ["{{ c }}"]})),
        (
            "'{% raw %}{{ .A }}{% endraw %} {{ site }}'",
            json!("{{ .A }} lyon"),
        ),
        ("'echo ${#list}'", json!("echo ${#list}")),
    ] {
        let found = given(&format!("values: {{a: {written}}}"));
        assert_eq!(found, Ok(json!({"a": expected})), "{written}");
    }
}

#[test]
fn a_value_that_cannot_be_rendered_is_a_fault_with_its_line() {
    for (keys, words) in [
        (
            "values: {a: '{{ db_password }}'}",
            ["`db_password` is undefined", "!unsafe"],
        ),
        (
            "values: {a: '{{ .Release.Name }}'}",
            ["syntax", "{% raw %}"],
        ),
        (
            "values: {a: 'in {{namespace}}'}",
            ["`namespace` is undefined", "!unsafe"],
        ),
        ("values: {a: '{{ only }}'}", ["undefined", "on cp2"]),
        (
            "values: {a: '{{ zone }}'}",
            ["between cp1 and cp2", "hostvars"],
        ),
        ("values: {a: !vault abc}", ["addons.web.values", "Vault"]),
        (
            "values: {a: \"{{ '/w==' | b64decode }}\"}",
            ["not UTF-8", "Base64"],
        ),
        ("set: ['a={{ site }}']", ["addons.web.set", "`values`"]),
    ] {
        let fault = given(keys).unwrap_err();
        let has_words = words.iter().all(|word| fault.contains(word));
        assert!(
            has_words && fault.contains("cluster.yaml:9"),
            "{keys}: {fault}"
        );
    }
    assert!(given("set: [!unsafe 'a=x{{ .A }}']").is_ok());
}
