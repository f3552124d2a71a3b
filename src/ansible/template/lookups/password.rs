//! The `password` lookup, which makes a password once and keeps it in a file as Ansible does.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Mutex;

use minijinja::Value;

use crate::ansible::template::args::{Arg, Args};
use crate::ansible::template::evaluation::Evaluation;
use crate::ansible::template::filters::random::Random;
use crate::ansible::template::filters::{crypt, paths};
use crate::ansible::template::value::{R, is_list, map_items, string};
use crate::ansible::template::{Error, files, print};
use crate::base::lock;
use crate::base::secret::Secret;

const OPTIONS: [&str; 5] = ["length", "chars", "encrypt", "seed", "ident"];

pub(crate) fn lookup(evaluation: &Evaluation, mut args: Args) -> R<Vec<Value>> {
    let terms = std::mem::take(&mut args.list);
    terms
        .iter()
        .map(|term| for_term(evaluation, string(term)?, args.clone()))
        .collect()
}

fn for_term(evaluation: &Evaluation, term: &str, mut options: Args) -> R {
    // All hosts that ask at once must get the same password.
    static FILE_LOCK: Mutex<()> = Mutex::new(());
    let name = super::inline_options(term, &OPTIONS, &mut options);
    if let Some(word) = name.split(' ').skip(1).find(|word| word.contains('=')) {
        return Err(invalid!("there is no option `{word}`"));
    }
    let [length, chars, scheme, seed, _] = options.bind(OPTIONS)?;
    let (file, scheme) = (
        evaluation.base().join(paths::expand_user(&name)),
        scheme.maybe_text()?,
    );
    let seed = seed.maybe_text()?.map(Value::from);
    let fresh = Random::new(seed.as_ref())?.text(&alphabet(&chars)?, length.size_or(20)?)?;
    let is_kept = name != "/dev/null";

    let guard = lock(&FILE_LOCK);
    let stored = (is_kept && file.exists())
        .then(|| files::read(&file))
        .transpose()?;
    let mut line = stored
        .as_deref()
        .map_or(fresh.as_str(), str::trim_end)
        .to_owned();
    let needs_salt = scheme.as_ref().filter(|_| !line.contains(" salt="));
    if let Some(scheme) = needs_salt {
        line += &format!(" salt={}", crypt::new_salt(scheme, 0)?);
    }
    if is_kept && (stored.is_none() || needs_salt.is_some()) {
        if evaluation.scope.is_plan {
            return Err(
                Error::Unknown(format!("the password in {name} has not been made yet")).into(),
            );
        }
        match save(&file, &line, stored.is_some()) {
            // Another run was first.
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                line = files::read(&file)?.trim_end().to_owned()
            }
            saved => saved.map_err(|error| invalid!("cannot write {name}: {error}"))?,
        }
    }
    drop(guard);

    let (password, salt) = line.rsplit_once(" salt=").unwrap_or((&line, ""));
    if is_kept {
        Secret::new(password);
    }
    match scheme {
        Some(scheme) => crypt::hash(password, &scheme, salt.split(' ').next().unwrap_or(salt), 0)
            .map(Value::from),
        None => Ok(password.into()),
    }
}

/// The file appears whole or not at all, and only its owner can read it.
fn save(file: &Path, line: &str, replaces: bool) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("."));
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(new, "{line}")?;
    new.as_file().sync_all()?;
    if replaces {
        new.persist(file)
    } else {
        new.persist_noclobber(file)
    }?;
    Ok(())
}

fn alphabet(chars: &Arg) -> R<String> {
    let sets: Vec<String> = match chars.given() {
        None => ["ascii_letters", "digits", ".,:-_"]
            .map(String::from)
            .into(),
        Some(sets) if is_list(sets) => map_items(sets, print::text)?,
        Some(_) => {
            let text = chars.text()?;
            text.contains(",,")
                .then_some(",")
                .into_iter()
                .chain(text.split(','))
                .map(String::from)
                .collect()
        }
    };
    let (lower, upper, digits) = (
        String::from_iter('a'..='z'),
        String::from_iter('A'..='Z'),
        String::from_iter('0'..='9'),
    );
    let punctuation = String::from_iter(('!'..='~').filter(char::is_ascii_punctuation));
    let spell = |set: String| match set.as_str() {
        "ascii_letters" => format!("{lower}{upper}"),
        "ascii_lowercase" => lower.clone(),
        "ascii_uppercase" => upper.clone(),
        "digits" => digits.clone(),
        "hexdigits" => format!("{digits}abcdefABCDEF"),
        "octdigits" => "01234567".to_owned(),
        "punctuation" => punctuation.clone(),
        "whitespace" => " \t\n\r\x0b\x0c".to_owned(),
        "printable" => format!("{digits}{lower}{upper}{punctuation} \t\n\r\x0b\x0c"),
        _ => set,
    };
    Ok(sets
        .into_iter()
        .map(spell)
        .collect::<String>()
        .replace(['"', '\''], ""))
}
