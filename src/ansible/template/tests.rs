use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;
use crate::base::problem::Location;

fn vars(value: Value) -> Vars {
    value.as_object().unwrap().clone()
}

fn origin() -> Location {
    Location::new("t.j2", 0)
}

fn scope() -> Scope {
    Scope::empty().with_vars(vars(json!({
        "port": 80, "next": "{{ port + 1 }}", "broken": "{{ nowhere }}", "map": {"a": [1, 2]},
        "ping": "{{ pong }}", "pong": "{{ ping }}", "no": "no",
        "raw": {"__ansible_unsafe": "{{ port }}"},
    })))
}

#[test]
fn values_keep_their_types() {
    for (template, expected) in [
        ("{{ next }}", json!(81)),
        ("{{ next }}\n", json!(81)),
        ("{{ port }}{{ port }}", json!("8080")),
        ("{{- {'a': {'b': map.a}} -}}", json!({"a": {"b": [1, 2]}})),
        ("{{ 1 if false }}", json!("")),
        ("{{ none }}", json!(null)),
        ("a{{ none }}", json!("a")),
        ("{{ raw }}", json!("{{ port }}")),
        ("{{ [1, omit, {'a': omit}] }}", json!([1, {}])),
        ("{{ broken | default(2) }}", json!(2)),
        (
            "{{ gone.a['b'].c | default(map['a'][-1] | d(0)) }}",
            json!(2),
        ),
        (
            "{{ gone.a is defined or not map.b.c is undefined }}",
            json!(false),
        ),
        ("{{ [1] | default(2) }}", json!([1])),
        ("{{ no | ansible.builtin.bool }}", json!(false)),
        (
            "{{ 'a b'.split() + ['x'.upper()] }}",
            json!(["a", "b", "X"]),
        ),
        (
            r"{{ 'a1' | regex_replace('(\w)(\d)', '\2$\g<1>') }}",
            json!("1$a"),
        ),
        (
            r"{{ 'v1.2' | regex_search('(\d)\.(\d)', '\2') }}",
            json!(["2"]),
        ),
        ("{{ 'A' | regex_search('a', ignorecase=true) }}", json!("A")),
        (r"{{ 'a1b2' | regex_findall('\d') }}", json!(["1", "2"])),
        ("{{ true | ternary('a', gone) }}", json!("a")),
        (
            "{{ ['/a/b' | basename, '/a/b' | dirname, '/a' | dirname] }}",
            json!(["b", "/a", "/"]),
        ),
        ("{{ map | to_json }}", json!(r#"{"a": [1, 2]}"#)),
        (
            "{{ map | to_nice_json(indent=1) }}",
            json!("{\n \"a\": [\n  1,\n  2\n ]\n}"),
        ),
        (
            "{{ {'b': no, 'a': [map]} | to_nice_yaml(indent=2) }}",
            json!("a:\n- a:\n  - 1\n  - 2\nb: 'no'\n"),
        ),
        ("{{ map | to_yaml }}", json!("a: [1, 2]\n")),
        ("{{ 'é' | b64encode | b64decode }}", json!("é")),
        (
            "{{ '/wCAw6k=' | b64decode | b64encode }}",
            json!("/wCAw6k="),
        ),
        (
            "{{ '/wCAw6k=' | b64decode | urlencode }}",
            json!("%FF%00%80%C3%A9"),
        ),
        ("{{ ('' | hash('sha256'))[:8] }}", json!("e3b0c442")),
        ("{{ map | dict2items | items2dict }}", json!({"a": [1, 2]})),
        (
            "{{ {'m': map} | combine({'m': {'b': 1}}, recursive=true) }}",
            json!({"m": {"a": [1, 2], "b": 1}}),
        ),
        (
            "{{ [1, 2, 2] | union([3]) | difference([1]) }}",
            json!([2, 3]),
        ),
        ("{{ [[1, [2]], none] | flatten }}", json!([1, 2])),
        ("{{ '1.10' is version('1.9', '>') }}", json!(true)),
        (
            "{{ ['ab' is match('b'), 'ab' is search('b')] }}",
            json!([false, true]),
        ),
        (
            "{{ {'changed': true} is changed and {} is succeeded }}",
            json!(true),
        ),
        ("{{ 'a \"$b%' | systemd_quote }}", json!(r#""a \"$$b%%""#)),
        (
            "{{ 'A=$b' | systemd_quote(exec=false) }}",
            json!(r#""A=$b""#),
        ),
        (
            "{% raw %}{{ a | b }}{% endraw %}{# it's #}",
            json!("{{ a | b }}"),
        ),
    ] {
        assert_eq!(check_text(template, &origin()), Ok(()), "{template}");
        let found = scope().resolve(&template.into(), &origin());
        assert_eq!(found, Ok(Some(expected)), "{template}");
    }
}

#[test]
fn files_trim_blocks_and_keep_the_last_newline() {
    let template = "{% for n in map.a %}\n{{ n }}\n{% endfor %}\n{{ map.a | join('\\n') }}\n";
    assert_eq!(scope().render(template, &origin()).unwrap(), "1\n2\n1\n2\n");
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (template, expected) in [
        (
            "\n{{ prot }}",
            &["t.j2:2", "`prot`", "did you mean `port`"][..],
        ),
        ("{{ map.b }}", &["t.j2:1", "map.b"]),
        ("{% if gone %}{% endif %}", &["`gone`"]),
        ("{{ gone | to_json }}", &["`gone`"]),
        ("#jinja2: lstrip_blocks: true\n\n{{ gone }}", &["t.j2:3"]),
        (
            "{% if port %}\n{{ port | from_json }}{% endif %}",
            &["t.j2:2", "from_json"],
        ),
        ("{{ gone | mandatory }}", &["`gone`"]),
        ("{{ broken }}", &["`nowhere`", "`broken`"]),
        (
            "\n\n{{ ping | default(1) }}",
            &["t.j2:3", "ping -> pong -> ping"],
        ),
        (
            "{% for n in range(99) %}{{ 'x' * 999999 }}{% endfor %}",
            &["16 MiB"],
        ),
        (
            "{% for n in range(99) %}{{ range(99999) | length }}{% endfor %}",
            &["ranges"],
        ),
        (
            "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
            &["recursion"],
        ),
    ] {
        let shown = scope().render(template, &origin()).unwrap_err().to_string();
        assert!(
            expected.iter().all(|part| shown.contains(part)),
            "{template}: {shown}"
        );
    }
}

#[test]
fn faults_are_found_without_rendering() {
    let shown = check("{{ a | defualt(1) }}\n{{ b is nope }}\n{{ q('fiel') | map('x.y.int') | selectattr('a', 'eqq') }}", &origin())
        .unwrap_err()
        .to_string();
    for part in [
        "t.j2:1",
        "did you mean `default`",
        "t.j2:2: there is no test `nope`",
        "t.j2:3: there is no lookup `fiel`",
        "t.j2:3: there is no filter `x.y.int`",
        "t.j2:3: there is no test `eqq`",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    let shown = check("a\n{% if %}", &Location::new("main.yml", 7)).unwrap_err();
    assert!(
        shown.to_string().starts_with("main.yml:8: template syntax"),
        "{shown}"
    );
}

#[test]
fn text_is_no_condition() {
    assert!(matches!(
        scope().holds("no", &origin()),
        Err(Error::Invalid(_))
    ));
    assert_eq!(scope().holds("no | bool", &origin()), Ok(false));
    assert_eq!(scope().holds("{{ port > 1 }}", &origin()), Ok(true));
}

#[test]
fn data_is_never_evaluated_and_the_unknown_is_never_guessed() {
    let scope = (scope().with_data(vars(json!({"out": "{{ port }}"}))))
        .with_vars(vars(
            json!({"copy": "{{ out }}", "out": 1, "late": "{{ rc }}"}),
        ))
        .with(&Layer::unknown(Rank::Results, "rc", "not run"));
    assert_eq!(scope.get("copy"), Ok(Some(json!("{{ port }}"))));
    let unknown = Err(Error::Unknown("not run".into()));
    assert_eq!(scope.holds("late | default(true)", &origin()), unknown);
}

#[test]
fn hosts_see_the_inventory_in_order_of_precedence() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hosts.ini");
    let hosts = "[web]\na x=1 e=1\nb x=2\n[web:vars]\nme=\"{{ inventory_hostname }}\"\n";
    std::fs::write(&file, hosts).unwrap();
    let inventory = Arc::new(Inventory::load(&[file]).unwrap());
    let scope = (Templar::new(inventory, vars(json!({"e": "extra"}))).scope("a"))
        .with(&Layer::lazy(
            Rank::RoleDefaults,
            vars(json!({"x": 0, "d": 0})),
        ))
        .with(&Layer::data(Rank::Results, &vars(json!({"e": 0}))));
    let template = "{{ x }} {{ d }} {{ e }} {{ group_names[0] }} \
        {{ groups.web | map('extract', hostvars, 'me') | join }} {{ hostvars.b.x }}";
    assert_eq!(
        scope.render(template, &origin()).unwrap(),
        "1 0 extra web ab 2"
    );
}

#[test]
fn huge_and_deep_input_is_refused() {
    for twice in ["{{ N }}{{ N }}", "{{ [N, N, N, N] }}"] {
        for length in [15, 200] {
            let link = |n: usize| {
                (
                    format!("v{n}"),
                    twice.replace('N', &format!("v{}", n + 1)).into(),
                )
            };
            let mut chain: Vars = (0..length).map(link).collect();
            chain.insert(format!("v{length}"), "x".repeat(99_999).into());
            assert!(Scope::empty().with_vars(chain).get("v0").is_err());
        }
    }
    for (open, close) in [
        ("(", ")"),
        ("1+", ""),
        ("not ", ""),
        ("", "|int"),
        ("", ".a"),
    ] {
        let nested = |n| format!("{{{{ {}port{} }}}}", open.repeat(n), close.repeat(n));
        assert!(check(&nested(20), &origin()).is_ok());
        assert!(check(&nested(50_000), &origin()).is_err());
        // The largest that is let through must fit the stack.
        let _ = scope().render(&nested(1990), &origin());
    }
    assert!(check(&"{% if 1 %}".repeat(5000), &origin()).is_err());
}

#[test]
fn runaway_templates_end_in_an_error() {
    for template in [
        "{{ [1] * 10 ** 12 }}",
        "{{ 9 ** 999 }}",
        "{{ 'a' | center(10 ** 12) }}",
        "{{ 'a\\nb' | indent(10 ** 12) }}",
        "{{ '%999999999999s' % 1 }}",
        "{{ '{:.99999f}'.format(1.0) }}",
        "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
        "{{ range(99) | product(repeat=99) }}",
        "{{ range(99) | permutations }}",
        "{{ [1] | batch(10 ** 12, 0) }}",
        "{{ [1] | slice(10 ** 12) }}",
        "{{ q('sequence', 'end=99999999999') }}",
        "{{ lookup('file', '/dev/zero') }}",
        "{{ 'a' | password_hash(rounds=999999999) }}",
        "{{ [] | json_query('(' * 9999) }}",
        "{% set l = [] %}{{ l.append(l) }}a{{ l }}",
        "{% set l = [] %}{{ l.append(l) }}{{ l | flatten }}",
        "{% set l = [] %}{{ l.append(l) }}{{ l | to_yaml }}",
        "{% set l = [] %}{{ l.append(l) }}{{ l == [l] }}",
        "{% set n = namespace(l=1) %}{% for _ in range(20000) %}{% set n.l = [n.l] %}{% endfor %}{{ n.l }}",
        "{% set n = namespace(s='a') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% set n = namespace() %}{% set n.n = n %}",
        "{% set s = 'a' * 9999999 %}{% set t %}{% for _ in range(999) %}{{ s }}{% endfor %}{% endset %}",
    ] {
        assert_eq!(check(template, &origin()), Ok(()), "{template}");
        assert!(scope().render(template, &origin()).is_err(), "{template}");
    }
}

#[test]
fn regular_expressions_end_at_their_limits() {
    // With little time, since each of these would use all that it has.
    let text = "a".repeat(200_000);
    let quick = |pattern| {
        Pattern::new(pattern)
            .unwrap()
            .within(std::time::Duration::from_millis(20))
    };
    let (often, once) = (quick("a.*b|a"), quick("(?=.*b)a"));
    for error in [
        often.find_all(&text).find_map(Result::err),
        quick("a.*b|a").replace(&text, "", 0).err(),
        once.search(&text).err(),
    ] {
        assert!(error.unwrap().contains("more than the limit of 3 s"));
    }
    let again = once.within(std::time::Duration::MAX);
    assert_eq!(again.search("xaab").unwrap().unwrap().span(), (1, 2));
    for (template, cause) in [
        ("('a' * 200000) | regex_findall('a.*b|a')", "limit of 3 s"),
        (
            "('a' * 200000) is search('(a{1,99}){1,99}b')",
            "limit on the text",
        ),
        ("'a' | regex_search('(a)' * 201)", "limit of 200 groups"),
        (
            "('a' * 99999) | regex_replace('(b?)', 'c' * 99999)",
            "too large",
        ),
    ] {
        let found = Problem::from(scope().evaluate(template, &origin()).unwrap_err());
        assert!(found.message.contains(cause), "{template}: {found}");
    }
    let many = "('ab ' * 20000) | regex_findall('a.') | length";
    assert_eq!(scope().evaluate(many, &origin()), Ok(json!(20_000)));
}

#[test]
fn hosts_share_the_allowance_of_a_template_that_ran_out() {
    let templar = Templar::new(Arc::default(), Vars::new());
    let template = "{% for _ in range(times) %}{{ 'x' * 999999 == 'a' }}{% endfor %}";
    let run = |host, times: usize, line| {
        let scope = templar.scope(host).with_vars(vars(json!({"times": times})));
        scope.render(template, &Location::new("t.j2", line))
    };
    assert_eq!(run("a", 3, 1).unwrap(), "FalseFalseFalse");
    let first = run("b", 9999, 1).unwrap_err();
    assert!(first.message.contains("too much work"), "{first}");
    assert_eq!(run("c", 3, 1), Err(first));
    assert_eq!(run("d", 0, 1).unwrap(), "");
    assert_eq!(run("c", 3, 2).unwrap(), "FalseFalseFalse");
}

#[test]
fn includes_name_their_own_lines_and_cannot_recurse_forever() {
    let folder = tempfile::tempdir().unwrap();
    let scope = scope().with_search_path(vec![folder.path().to_owned()]);
    for (text, expected) in [
        ("a\n{{ gone }}", "part.j2:2: `gone`"),
        ("\n\n{% if %}", "part.j2:3: template syntax"),
        ("{% include 'part.j2' %}", "recursion"),
        ("{{ lookup('template', 'part.j2') }}", "deep"),
    ] {
        std::fs::write(folder.path().join("part.j2"), text).unwrap();
        let shown = scope
            .render("{% include 'part.j2' %}", &origin())
            .unwrap_err()
            .to_string();
        assert!(shown.contains(expected), "{text}: {shown}");
    }
}

#[test]
fn a_password_is_made_once_and_never_by_a_plan() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let scope = scope().with_search_path(vec![folder.path().to_owned()]);
    let ask = |is_plan| {
        scope
            .planning(is_plan)
            .evaluate("lookup('password', 'a/b length=12')", &origin())
    };
    assert!(matches!(ask(true), Err(Error::Unknown(_))));
    assert!(!folder.path().join("a").exists());
    let (made, file) = (ask(false).unwrap(), folder.path().join("a/b"));
    assert_eq!(text_of(&made).len(), 12);
    assert_eq!(
        std::fs::read_to_string(&file).unwrap(),
        text_of(&made) + "\n"
    );
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!([ask(true), ask(false)], [Ok(made.clone()), Ok(made)]);
}

#[test]
fn a_hosts_output_is_shared_but_never_evaluated_or_changed() {
    let folder = tempfile::tempdir().unwrap();
    let (file, stdout) = (folder.path().join("hosts.ini"), "{{ 6 * 7 }}");
    std::fs::write(&file, "a copy=\"{{ out }}\"\nb\n").unwrap();
    std::fs::write(folder.path().join("t.j2"), "{{ n }}").unwrap();
    let templar = Templar::new(Arc::new(Inventory::load(&[file]).unwrap()), Vars::new());
    let scope = templar
        .scope("a")
        .with_search_path(vec![folder.path().to_owned()]);
    let results = vars(json!({"out": stdout, "all": [stdout], "test": "6 * 7 == 42"}));
    templar.store("a", &Layer::data(Rank::Results, &results));
    assert_eq!(
        scope
            .render("{{ all.append(1) }}{{ all | length }}", &origin())
            .unwrap(),
        "2"
    );
    for path in [
        "copy",
        "all | last",
        "hostvars.a.copy",
        "vars.out",
        "lookup('vars', 'out')",
        "lookup('items', all)",
        "lookup('template', 't.j2', template_vars={'n': out})",
        "lookup('env', 'NO_SUCH', default=out)",
        "out | to_yaml | from_yaml",
        "all | json_query('[0]')",
        "'{}'.format(out)",
    ] {
        assert_eq!(scope.evaluate(path, &origin()), Ok(json!(stdout)), "{path}");
    }
    assert_eq!(
        templar.scope("b").evaluate("hostvars.a.out", &origin()),
        Ok(json!(stdout))
    );
    assert_eq!(
        scope.lookup("items", &json!("{{ all }}"), &origin()),
        Ok(vec![json!(stdout)])
    );
    assert!(scope.holds("{{ test }}", &origin()).is_err());
    assert!(
        scope
            .evaluate("all | map('__embedded')", &origin())
            .is_err()
    );
}

#[test]
fn the_docs_list_every_filter_test_and_lookup() {
    let docs = include_str!("../../../docs/templates.md");
    let names = filters::names()
        .chain(predicates::names())
        .chain(lookups::names());
    let lacking: Vec<&str> = names
        .filter(|name| !docs.contains(&format!("`{name}`")))
        .collect();
    assert!(lacking.is_empty(), "{lacking:?}");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 80, ..Config::default() })]

    #[test]
    fn emitted_text_reads_back_the_same(text in r#"(yes|off|1e3|0644|[-'":#\n\t {}\[\],a1.~]|\PC){0,6}"#) {
        let value = json!({"list": [text, {&text: text}]});
        let scope = Scope::empty().with_data(vars(json!({"v": value})));
        for filters in ["to_yaml | from_yaml", "to_nice_yaml | from_yaml", "to_json | from_json"] {
            prop_assert_eq!(scope.evaluate(&format!("v | {filters}"), &origin()), Ok(value.clone()));
        }
        let quoted = scope.render("{{ v.list[0] | quote }}", &origin()).unwrap();
        prop_assert_eq!(shlex::split(&quoted), Some(vec![text]));
    }

    #[test]
    fn no_filter_panics(picks in prop::array::uniform3(0..12_usize), count in 0..3_usize) {
        let values = [
            "none", "0", "-1", "2 ** 126", "-1e308", "''", "'é%{a/'", "'::/0'", "'255.255.255.255/0'", "[]", "[[1, 'a'], none]", "map",
        ];
        let [value, arguments @ ..] = picks.map(|pick| values[pick]);
        let scope = scope();
        let call = format!("[{value}] | map(name, {}) | string", arguments[..count].join(", "));
        for name in filters::names().filter(|name| *name != "password_hash") {
            let result = scope.with_data(vars(json!({"name": name}))).evaluate(&call, &origin());
            prop_assert!(!format!("{result:?}").contains("could not be evaluated"), "{} {}", name, call);
        }
    }

    #[test]
    fn no_source_panics(text in r#"(\{\{|\}\}|\{%|%\}|\{#|raw|\| d|is |map|[é'"\\.\[\]( -]){0,12}"#) {
        let checked = check_text(&text, &origin());
        let resolved = scope().resolve(&text.as_str().into(), &origin());
        let is_syntax = |problems: crate::base::problem::Problems| problems.to_string().contains("syntax");
        prop_assert!(!checked.is_err_and(is_syntax) || resolved.is_err());
    }
}
