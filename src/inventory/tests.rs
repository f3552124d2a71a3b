use std::path::Path;

use serde_json::Value;

use super::Inventory;

#[test]
#[ignore = "reads ../shared"]
fn shared_inventories_list_as_in_ansible() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/inventories");
    let (mut compared, mut wrong) = (0, Vec::new());
    for case in super::source::list(&cases)
        .unwrap()
        .iter()
        .filter(|c| c.is_dir())
    {
        let read = |name| std::fs::read_to_string(case.join(name)).unwrap_or_default();
        let source = read("SOURCE");
        let entry = source
            .lines()
            .find_map(|l| l.strip_prefix("entry: "))
            .unwrap();
        let expected: Value = serde_json::from_str(&read("expected.json")).unwrap();
        let refused = read("expected.err").contains("Unable to parse");
        match Inventory::load(&[case.join(entry)]) {
            Ok(inventory) if !refused && inventory.listing() == expected => {}
            Ok(_) => wrong.push(format!("{} differs", case.display())),
            Err(found) if refused => {
                assert!(
                    found
                        .0
                        .iter()
                        .all(|p| p.location.as_ref().unwrap().line > 0)
                );
            }
            Err(found) => wrong.push(found.to_string()),
        }
        compared += 1;
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(compared >= 48, "only {compared} cases");
}
