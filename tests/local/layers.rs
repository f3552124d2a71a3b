//! Holds the code to the table of layers in the manual.

use std::collections::HashMap;
use std::fs;

use regex::Regex;

/// Each module's row, counted from the top.
fn rows() -> HashMap<&'static str, usize> {
    let manual = include_str!("../../docs/architecture.md");
    let section = manual.split("\n## ").find(|own| own.starts_with("Layers"));
    let cells = (section.unwrap().lines()).filter_map(|line| line.split('|').nth(2));
    let names = |(row, cell): (usize, &'static str)| {
        let quoted = cell.split('`').skip(1).step_by(2);
        quoted.map(move |name| (name, row))
    };
    cells.enumerate().flat_map(names).collect()
}

#[test]
fn modules_depend_only_downwards() {
    let (rows, source) = (rows(), concat!(env!("CARGO_MANIFEST_DIR"), "/src/"));
    let path = Regex::new(r"crate::(?:\{([^}]*)\}|(\w+))").unwrap();
    let (mut faults, mut checked) = (Vec::new(), 0);
    for file in glob::glob(&format!("{source}**/*.rs")).unwrap() {
        let file = file.unwrap().display().to_string();
        let module = file[source.len()..].split(['/', '.']).next().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = rows.get(module);
        let own = own.unwrap_or_else(|| panic!("{module} is in no layer"));
        for found in path.captures_iter(&fs::read_to_string(&file).unwrap()) {
            for used in found.get(1).or(found.get(2)).unwrap().as_str().split(',') {
                let used = used.trim().split(':').next().unwrap();
                checked += 1;
                if rows.get(used).is_some_and(|row| row < own) {
                    faults.push(format!("{file} uses {used}"));
                }
            }
        }
    }
    assert!(checked > 100 && faults.is_empty(), "{faults:#?}");
}
