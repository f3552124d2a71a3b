//! `provision FILE`, and flags that come before the command.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Arg, Command};

/// Moves the command's words to the front, where clap expects them, or puts `apply` there if the
/// first word is a file. Any other word goes there too, so that clap suggests a command.
pub(crate) fn expand(root: &Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let mut words = arguments.into_iter();
    let mut front: Vec<OsString> = words.next().into_iter().collect();
    let (mut rest, mut command) = (Vec::new(), root);
    while command.has_subcommands()
        && let Some(word) = words.next()
    {
        let text = word.to_string_lossy().into_owned();
        if text.starts_with('-') && text != "--" {
            rest.push(word);
            rest.extend(awaits_value(root, &text).then(|| words.next()).flatten());
        } else if let Some(inner) = command.find_subcommand(&word) {
            front.push(word);
            command = inner;
        } else {
            if front.len() == 1 && (text == "--" || is_file(&word)) {
                front.push("apply".into());
                rest.push(word);
            } else {
                front.push(word);
            }
            break;
        }
    }
    // What follows `help` is the command that it is about.
    if front.last().is_some_and(|word| word == "help") {
        rest.clear();
    }
    front.into_iter().chain(rest).chain(words).collect()
}

fn is_file(word: &OsStr) -> bool {
    word != "help" && (word.to_string_lossy().contains(['.', '/']) || Path::new(word).is_file())
}

/// Whether the next word is the value of `flag`, which may be several short flags in one.
fn awaits_value(root: &Command, flag: &str) -> bool {
    if let Some(long) = flag.strip_prefix("--") {
        return any_option(root, &|arg| {
            arg.get_long() == Some(long) || arg.get_all_aliases().is_some_and(|a| a.contains(&long))
        });
    }
    let mut letters = flag.chars().skip(1);
    letters.any(|letter| any_option(root, &|arg| arg.get_short() == Some(letter)))
        && letters.next().is_none()
}

fn any_option(command: &Command, wanted: &dyn Fn(&Arg) -> bool) -> bool {
    (command.get_arguments()).any(|arg| arg.get_action().takes_values() && wanted(arg))
        || (command.get_subcommands()).any(|inner| any_option(inner, wanted))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn the_command_comes_first() {
        Cli::command().debug_assert();
        let nested = Command::new("pool").subcommand(Command::new("add"));
        let root = Cli::command().subcommand(nested);
        for (typed, meant) in [
            ("p", "p"),
            ("p --help", "p --help"),
            ("p help plan", "p help plan"),
            ("p c.yaml -y", "p apply c.yaml -y"),
            ("p -y -i hosts.ini c.yaml", "p apply -y -i hosts.ini c.yaml"),
            ("p -vKl plan c.yaml", "p apply -vKl plan c.yaml"),
            ("p -f5 plan c.yaml", "p plan -f5 c.yaml"),
            ("p --output json plan", "p plan --output json"),
            (
                "p --output=json --key-file k plan",
                "p plan --output=json --key-file k",
            ),
            ("p -- -odd", "p apply -- -odd"),
            ("p -i x aply c.yaml", "p aply -i x c.yaml"),
            ("p -y pool -v add c.yaml", "p pool add -y -v c.yaml"),
        ] {
            let typed = typed.split(' ').map(OsString::from).collect();
            assert_eq!(expand(&root, typed), meant.split(' ').collect::<Vec<_>>());
        }
    }
}
