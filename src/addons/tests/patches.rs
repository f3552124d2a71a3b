use super::*;

#[test]
fn patches_join_lists_by_name() {
    for (base, patch, merged) in [
        (
            "{a: 1, b: {c: 2}}",
            "{a: null, b: {d: 3}}",
            "{b: {c: 2, d: 3}}",
        ),
        ("{b: {c: 2}}", "{b: {$patch: replace, d: 3}}", "{b: {d: 3}}"),
        ("[a, b]", "[c]", "[c]"),
        (
            "[{name: a, v: 1}, {name: b}]",
            "[{name: a, w: 2}, {name: c}]",
            "[{name: a, v: 1, w: 2}, {name: b}, {name: c}]",
        ),
        (
            "[{name: a}, {name: b}]",
            "[{name: a, $patch: delete}]",
            "[{name: b}]",
        ),
        (
            "[{name: a}]",
            "[{$patch: replace}, {name: b}]",
            "[{name: b}]",
        ),
        ("[{name: a}]", "[]", "[]"),
        (
            "[{name: a, mountPath: /a}]",
            "[{name: a, mountPath: /b}]",
            "[{name: a, mountPath: /a}, {name: a, mountPath: /b}]",
        ),
        (
            "[{port: 53, protocol: UDP}]",
            "[{port: 53, protocol: TCP}]",
            "[{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]",
        ),
        (
            "[{name: a, kind: User}]",
            "[{name: a, kind: Group}]",
            "[{name: a, kind: User}, {name: a, kind: Group}]",
        ),
    ] {
        let object = |spec| parsed(&format!("{{kind: A, metadata: {{name: a}}, spec: {spec}}}"));
        let mut set = vec![object(base)];
        Patch::read(object(patch))
            .unwrap()
            .apply(&mut [&mut set])
            .unwrap();
        assert_eq!(set[0].body, object(merged).body, "{base} {patch}");
    }
    let mut set = read("{kind: A, metadata: {name: a}}\n---\n{kind: B, metadata: {name: a}}\n---\n{kind: B, metadata: {name: b}}").unwrap();
    for patch in [
        "{kind: A, metadata: {name: a}, $patch: delete}",
        "{target: {kind: B}, json: [{op: add, path: /x, value: 1}]}",
    ] {
        Patch::read(parsed(patch))
            .unwrap()
            .apply(&mut [&mut set])
            .unwrap();
    }
    assert_eq!(
        Vec::from_iter(set.iter().map(|object| &object.body["x"])),
        [1, 1]
    );
}
