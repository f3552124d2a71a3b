//! The keys of charts and of downloads.

use super::*;
use crate::config::addon::Source;
use crate::config::entry::Facts;
use crate::config::{Chart, ChartSource};

fn load_with(line: &str) -> Result<Cluster, Problems> {
    let files = [
        ("cluster.yaml", &*format!("{HEAD}{line}\n")),
        ("charts/web/Chart.yaml", "name: web\nversion: 1.0.0\n"),
        ("charts/bad/Chart.yaml", "name: bad\n"),
        ("list.yaml", "[a]"),
    ];
    load_files(&files, &Overrides::default())
}

fn chart(keys: &str) -> Chart {
    let cluster = load_with(&format!("addons: {{web: {{{keys}}}}}")).unwrap();
    let addon = cluster.addons[0].addon(&Facts::offline(&cluster)).unwrap();
    let [Source::Chart(chart)] = &addon.sources[..] else {
        panic!("{addon:?}");
    };
    (**chart).clone()
}

#[test]
fn a_chart_is_named_as_helm_names_it() {
    let registry = ChartSource::Oci("oci://r.example:5000/web".into());
    let tagged = chart("chart: 'oci://r.example:5000/web:1.2.0_b'");
    assert_eq!(
        (&tagged.source, tagged.version.as_deref()),
        (&registry, Some("1.2.0+b"))
    );
    let ranged = chart("chart: web, repo: 'oci://r.example:5000', version: 1.10");
    assert_eq!(
        (&ranged.source, ranged.version.as_deref()),
        (&registry, Some("1.10"))
    );
    let local = chart(
        "chart: ./charts/web, namespace: web, values_from: [{config_map: web, key: values.yaml}], \
         set: [image.registry=mirror.example.org]",
    );
    assert!(local.reads_the_cluster());
    assert_eq!(local.set, ["image.registry=mirror.example.org"]);
}

#[test]
fn faults_in_charts_and_downloads_have_a_place() {
    let chart = |keys: &str| format!("addons: {{web: {{chart: ./charts/web, {keys}}}}}");
    for (line, words) in [
        (
            "addons: {web: {chart: bitnami/web}}".into(),
            "the URL in `repo`",
        ),
        ("addons: {web: {chart: charts}}".into(), "has no Chart.yaml"),
        (
            "addons: {web: {chart: charts/bad}}".into(),
            "missing field `version`",
        ),
        (
            "addons: {web: {chart: web, repo: 'https://me:hunter2@a.example'}}".into(),
            "artifacts.logins",
        ),
        (
            "addons: {web: {chart: 'oci://a.example/web:1.0.0', version: 2.0.0}}".into(),
            "differs from the tag",
        ),
        (
            "addons: {web: {url: 'https://a.example/a', set: a=b}}".into(),
            "without `chart`",
        ),
        (chart("set: [hunter2]"), "expected name=value"),
        (
            chart(&format!("sha256: {}", "ab".repeat(32))),
            "has no effect",
        ),
        (
            "runtime: {registries: [{name: a.example, username: me, password: '{{ kept }}'}]}"
                .into(),
            "is not a template",
        ),
        (chart("version: newest"), "not a chart's version"),
        (chart("plain_http: true"), "only to an oci://"),
        (
            chart("values_from: [{secret: a, config_map: a}]"),
            "needs one of",
        ),
        (chart("values_from: [{file: absent.yaml}]"), "is not a file"),
        (
            chart("values_from: [{file: list.yaml}]"),
            "list.yaml:1: expected a map",
        ),
        (
            "artifacts: {mirrors: {'https://a.example': 'oci://b.example'}}".into(),
            "cannot mirror",
        ),
        (
            "artifacts: {mirrors: {'https://a.example': 'https://me:hunter2@b.example'}}".into(),
            "no query or credentials",
        ),
    ] {
        let text = load_with(&line).unwrap_err().to_string();
        let is_placed = text.contains("cluster.yaml:6: ") || words.contains(":1: ");
        assert!(
            is_placed && text.contains(words) && !text.contains("hunter2"),
            "{line}: {text}"
        );
    }
}

#[test]
fn a_file_with_credentials_for_plain_http_loads_and_fails_its_check() {
    for (line, is_refused) in [
        (
            "artifacts: {logins: [{url: 'http://a.example', LOGIN}]}",
            true,
        ),
        (
            "artifacts: {logins: [{url: 'http://127.0.0.1', LOGIN}]}",
            false,
        ),
        (
            "runtime: {registries: [{name: a.example, plain_http: true, LOGIN}]}",
            true,
        ),
        ("runtime: {registries: [{name: a.example, LOGIN}]}", false),
        (
            "runtime: {registries: [{name: docker.io, mirrors: ['http://a.example']}, {name: a.example, LOGIN}]}",
            true,
        ),
    ] {
        let cluster = load_with(&line.replace("LOGIN", "username: me, password: hunter2")).unwrap();
        let faults = cluster.check_credentials().err().unwrap_or_default();
        assert_eq!(faults.0.len(), usize::from(is_refused), "{line}");
        for text in faults.0.iter().map(ToString::to_string) {
            let is_told = text.contains("cluster.yaml:6: ") && text.contains("over plain HTTP");
            assert!(is_told && !text.contains("hunter2"), "{line}: {text}");
        }
    }
}
