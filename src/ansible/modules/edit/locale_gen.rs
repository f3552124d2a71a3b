//! `locale_gen`: the locales in `/etc/locale.gen`, and their compiled forms.

use super::{Original, joined};
use crate::ansible::modules::observed::Kind;
use crate::ansible::modules::param::STATE;
use crate::ansible::modules::{
    Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type,
};
use crate::sh;

pub(crate) const LOCALE_GEN: Module = Module {
    names: &["locale_gen"],
    kind: ModuleKind::Other,
    params: &[Param::required(&["name"], Type::List), STATE],
    one_of: &[],
    probe: |_| vec![compiled()],
    compare,
};

const CHOSEN: &str = "/etc/locale.gen";
const SUPPORTED: &str = "/usr/share/i18n/SUPPORTED";

fn compiled() -> Query {
    Query::script(&sh!("locale -a"))
}

/// `locale -a` prints `en_US.UTF-8` as `en_US.utf8`.
fn plain(name: &str) -> String {
    name.to_lowercase().replace('-', "")
}

/// The line without its comment sign, if it is the entry of the locale `name`.
fn entry<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let line = line.strip_prefix('#').unwrap_or(line).trim();
    let (locale, charset) = line.split_once(' ')?;
    (plain(locale) == plain(name) && !charset.trim().contains(' ')).then_some(line)
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    decision.returns("name", args.list("name"));
    let is_wanted = !args.wants_absent();
    let listed = host.output(compiled())?;
    let mut now: Vec<String> = listed.lines().map(plain).collect();
    let mut names = args.list("name");
    names.retain(|name| now.contains(&plain(name)) != is_wanted);
    if names.is_empty() {
        return Ok(decision);
    }
    let file = Original::read(CHOSEN, host)?;
    if !file.exists {
        let what = format!("{CHOSEN} does not exist: install the package `locales`");
        return Err(Stop::Lacks(what));
    }
    let sign = if is_wanted { "" } else { "# " };
    let mut lines: Vec<String> = file.text.lines().map(str::to_owned).collect();
    let mut affected = Vec::new();
    for name in names {
        let mut has_entry = false;
        for line in &mut lines {
            if let Some(new) = entry(line, name).map(|found| format!("{sign}{found}")) {
                *line = new;
                has_entry = true;
            }
        }
        if !has_entry && is_wanted {
            let supported = host.output(Kind::Content.of(SUPPORTED))?;
            let Some(found) = supported.lines().find_map(|line| entry(line, name)) else {
                return Err(Stop::Lacks(format!("there is no locale `{name}`")));
            };
            lines.push(found.to_owned());
        } else if !has_entry {
            // Such as C.UTF-8, which comes with libc.
            continue;
        }
        affected.push(name);
        now.retain(|other| *other != plain(name));
        now.extend(is_wanted.then(|| plain(name)));
    }
    if !affected.is_empty() {
        file.becomes(&joined(&lines), args, host, &mut decision)?;
        let verb = if is_wanted { "generate" } else { "remove" };
        let summary = format!("{verb} locale {}", affected.join(", "));
        decision.change(summary, sh!("locale-gen"));
        decision.all_or_nothing = false;
        decision.predicts(compiled(), Answer::text(joined(&now)));
    }
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn generates_what_is_not_compiled() {
        let chosen = "# de_DE.UTF-8 UTF-8\nen_US.UTF-8 UTF-8\nfr_FR.UTF-8 UTF-8\n";
        let host = Host::default()
            .answer(compiled(), "C\nC.utf8\nen_US.utf8\n")
            .file(CHOSEN, chosen);
        check(
            &LOCALE_GEN,
            &host,
            &[
                ("{name: [en_US.UTF-8, C.UTF-8]}", ""),
                ("{name: de_DE.UTF-8, state: absent}", ""),
                ("{name: fr_FR.UTF-8}", "generate locale fr_FR.UTF-8"),
                (
                    "{name: de_DE.UTF-8}",
                    "write /etc/locale.gen; generate locale de_DE.UTF-8",
                ),
                (
                    "{name: en_US.UTF-8, state: absent}",
                    "write /etc/locale.gen; remove locale en_US.UTF-8",
                ),
                ("{name: xx}", "lacks: there is no locale `xx`"),
            ],
        );
    }
}
