//! `--tags` and `--skip-tags`.

use crate::ansible::template::is_template;

/// Which tasks run. The default is all but those tagged `never`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tags {
    pub only: Vec<String>,
    pub skipped: Vec<String>,
}

/// The names in `a, b`.
pub(super) fn split(lists: &[String]) -> Vec<String> {
    let names = lists
        .iter()
        .flat_map(|list| list.split(|c| c == ',' && !is_template(list)));
    let names = names.map(str::trim);
    names.filter(|n| !n.is_empty()).map(String::from).collect()
}

impl Tags {
    /// From the flags' values, each of which may be a list with commas.
    pub(crate) fn new(only: &[String], skipped: &[String]) -> Self {
        Self {
            only: split(only),
            skipped: split(skipped),
        }
    }

    pub(crate) fn select(&self, tags: &[String]) -> bool {
        let has = |name: &str| tags.iter().any(|tag| tag == name);
        let names = |name: &str| has(name) || (name == "untagged" && tags.is_empty());
        let is_asked_for = |name: &str| match name {
            "all" => !has("never"),
            "tagged" => !tags.is_empty() && !has("never"),
            name => names(name),
        };
        let is_skipped = |name: &String| match name.as_str() {
            "all" => !has("always"),
            "tagged" => !tags.is_empty(),
            name => names(name),
        };
        let is_wanted = match self.only.as_slice() {
            [] => is_asked_for("all"),
            only => only.iter().any(|name| is_asked_for(name)),
        };
        (is_wanted || has("always")) && !self.skipped.iter().any(is_skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_tags_mean_what_they_do_in_ansible() {
        let tasks = ["", "a", "a,b", "always", "never", "never,a"];
        for (only, skipped, selected) in [
            ("", "", "1111.."),
            ("a", "", ".111.1"),
            ("a", "b", ".1.1.1"),
            ("tagged", "", ".111.."),
            ("untagged", "", "1..1.."),
            ("all,never", "", "111111"),
            ("", "all", "...1.."),
            ("", "all,always", "......"),
            ("", "tagged", "1....."),
        ] {
            let tags = Tags::new(&[only.into()], &[skipped.into()]);
            let mark = |task: &str| match tags.select(&split(&[task.into()])) {
                true => "1",
                false => ".",
            };
            assert_eq!(tasks.map(mark).concat(), selected, "{tags:?}");
        }
    }
}
