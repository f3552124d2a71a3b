//! Collects the options that apply to one host from ssh's arguments and configuration files.

use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;

use super::tokens::{expand, local_user, with_home};
use crate::base::problem::{Location, Problem};
use crate::ssh::pattern::list_matches;

const MAX_INCLUDE_DEPTH: usize = 16;
const SPELL_CHECKED: &str = "ProxyJump ProxyCommand IdentityFile IdentitiesOnly CertificateFile \
    UserKnownHostsFile StrictHostKeyChecking HostKeyAlias ConnectTimeout RevokedHostKeys KexAlgorithms \
    Ciphers MACs HostKeyAlgorithms PubkeyAcceptedAlgorithms CASignatureAlgorithms RequiredRSASize \
    PreferredAuthentications PubkeyAuthentication PasswordAuthentication KbdInteractiveAuthentication";
const FLAGS_WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";
const FLAGS_ALONE: &str = "46AaCfGgKkMNnqsTtVvXxYy";

/// One line of a file, or one argument.
#[derive(Clone, Debug)]
pub(crate) struct Directive {
    /// In lower case.
    pub keyword: String,
    /// Everything after the keyword, as written.
    pub raw: String,
    pub words: Vec<String>,
    location: Option<Location>,
}

impl Directive {
    fn parse(line: &str, location: Option<Location>) -> Option<Self> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            return None;
        }
        let end = line.find([' ', '\t', '=']).unwrap_or(line.len());
        let (keyword, rest) = line.split_at_checked(end)?;
        let rest = rest.trim_start();
        let raw = rest.strip_prefix('=').unwrap_or(rest).trim_start();
        let keyword = keyword.to_lowercase();
        let keyword = match keyword.as_str() {
            "pubkeyacceptedkeytypes" => "pubkeyacceptedalgorithms",
            "dsaauthentication" => "pubkeyauthentication",
            "challengeresponseauthentication" | "skeyauthentication" | "tisauthentication" => {
                "kbdinteractiveauthentication"
            }
            current => current,
        };
        Some(Self {
            keyword: keyword.to_owned(),
            raw: raw.to_owned(),
            words: split_words(raw).unwrap_or_default(),
            location,
        })
    }

    /// Unknown options are ignored, but a typo in one of these would take another route or key.
    fn check_spelling(&self) -> Result<(), Problem> {
        // Some have an old twin, such as `UserKnownHostsFile2`.
        let keyword = self.keyword.trim_end_matches('2');
        let distance = |known: &str| strsim::damerau_levenshtein(keyword, &known.to_lowercase());
        match SPELL_CHECKED
            .split(' ')
            .find(|known| (1..=2).contains(&distance(known)))
        {
            Some(meant) => Err(self
                .problem("there is no such option")
                .help(format!("did you mean `{meant}`?"))),
            None => Ok(()),
        }
    }

    /// Whether it forbids something that would be done without it.
    pub(crate) fn restricts(&self) -> bool {
        let value = self.value().unwrap_or_default().to_lowercase();
        let is_off = matches!(value.as_str(), "no" | "false" | "none" | "any");
        match self.keyword.as_str() {
            "kexalgorithms"
            | "ciphers"
            | "macs"
            | "hostkeyalgorithms"
            | "casignaturealgorithms"
            | "pubkeyacceptedalgorithms" => !value.starts_with(['+', '^']),
            "pubkeyauthentication" | "passwordauthentication" | "kbdinteractiveauthentication" => {
                is_off
            }
            "revokedhostkeys" | "knownhostscommand" | "checkhostip" | "batchmode"
            | "addressfamily" | "identitiesonly" => !is_off,
            "stricthostkeychecking" => matches!(value.as_str(), "yes" | "true" | "ask"),
            "identityagent" => value == "none",
            "requiredrsasize"
            | "preferredauthentications"
            | "kbdinteractivedevices"
            | "rekeylimit"
            | "bindaddress"
            | "bindinterface"
            | "refuseconnection" => true,
            "numberofpasswordprompts" => value == "0",
            _ => false,
        }
    }

    pub(crate) fn value(&self) -> Result<&str, Problem> {
        let first = self.words.first().map(String::as_str);
        first.ok_or_else(|| self.problem("the value is missing or has an unclosed quote"))
    }

    pub(crate) fn problem(&self, cause: impl std::fmt::Display) -> Problem {
        let message = format!("SSH option `{} {}`: {cause}", self.keyword, self.raw);
        Problem {
            location: self.location.clone(),
            ..Problem::new(message)
        }
    }
}

/// Splits as ssh does: unlike in a shell, a backslash escapes only quotes, space and itself.
fn split_words(text: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('#', None) if word.is_none() => break,
            (' ' | '\t', None) => words.extend(word.take()),
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            _ if quote == Some(c) => quote = None,
            ('\\', _) => {
                let escaped =
                    chars.next_if(|&n| "\"'\\".contains(n) || n == ' ' && quote.is_none());
                word.get_or_insert_default().push(escaped.unwrap_or(c));
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// Whether the lines of a block apply.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Applies {
    No,
    /// Its `Match` has a criterion that is not supported.
    Perhaps,
    Yes,
}

impl From<bool> for Applies {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

/// The directives that apply to `alias`, in order of precedence.
pub(crate) struct Options<'a> {
    alias: &'a str,
    home: &'a Path,
    directives: Vec<Directive>,
    wants_final_pass: bool,
    in_final_pass: bool,
}

impl<'a> Options<'a> {
    pub(crate) fn new(alias: &'a str, home: &'a Path) -> Self {
        Self {
            alias,
            home,
            directives: Vec::new(),
            wants_final_pass: false,
            in_final_pass: false,
        }
    }

    pub(crate) fn set(&mut self, keyword: &str, value: &str) {
        self.directives.push(Directive {
            keyword: keyword.to_owned(),
            raw: value.to_owned(),
            words: vec![value.to_owned()],
            location: None,
        });
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Directive> {
        self.directives.iter()
    }

    pub(crate) fn first(&self, keyword: &str) -> Option<&Directive> {
        self.all().find(|directive| directive.keyword == keyword)
    }

    pub(crate) fn value(&self, keyword: &str) -> Result<Option<&str>, Problem> {
        self.first(keyword).map(Directive::value).transpose()
    }

    pub(crate) fn host_name(&self) -> Result<String, Problem> {
        let name = match self.first("hostname") {
            Some(line) => {
                expand(line.value()?, &[('h', self.alias)]).map_err(|why| line.problem(why))?
            }
            None => self.alias.to_owned(),
        };
        // An IPv6 address may end in an interface's name, whose case matters.
        Ok(if name.contains(':') {
            name
        } else {
            name.to_lowercase()
        })
    }

    pub(crate) fn user(&self) -> Result<&str, Problem> {
        Ok(self.value("user")?.unwrap_or_else(|| local_user()))
    }

    pub(crate) fn canonicalizes(&self) -> bool {
        let value = self.value("canonicalizehostname").ok().flatten();
        value
            .is_some_and(|value| matches!(value.to_lowercase().as_str(), "yes" | "true" | "always"))
    }

    /// Takes ssh's arguments, and returns the file named by `-F`.
    pub(crate) fn read_args(&mut self, args: &[String]) -> Result<Option<PathBuf>, Problem> {
        let refuse = |arg: &str, why: &str| {
            problem!("SSH argument `{arg}` {why}")
                .help("check ansible_ssh_common_args and ansible_ssh_extra_args")
        };
        let mut file = None;
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            let flags = arg.strip_prefix('-').unwrap_or_default();
            let rest = flags.trim_start_matches(|c| FLAGS_ALONE.contains(c));
            for flag in flags.strip_suffix(rest).unwrap_or_default().chars() {
                match flag {
                    '4' => self.set("addressfamily", "inet"),
                    '6' => self.set("addressfamily", "inet6"),
                    _ => {}
                }
            }
            let mut rest = rest.chars();
            let flag = match rest.next() {
                None if !flags.is_empty() => continue,
                Some(flag) if FLAGS_WITH_VALUE.contains(flag) => flag,
                _ => return Err(refuse(arg, "is not an option of ssh")),
            };
            let value = match rest.as_str() {
                "" => args.next().ok_or_else(|| refuse(arg, "needs a value"))?,
                attached => attached,
            };
            match flag {
                'o' => {
                    let option = Directive::parse(value, None);
                    option.iter().try_for_each(Directive::check_spelling)?;
                    self.directives.extend(option);
                }
                'J' => self.set("proxyjump", value),
                'i' => self.set("identityfile", value),
                'p' => self.set("port", value),
                'l' => self.set("user", value),
                'c' => self.set("ciphers", value),
                'm' => self.set("macs", value),
                'b' => self.set("bindaddress", value),
                'B' => self.set("bindinterface", value),
                'F' => file = Some(with_home(Path::new(value), self.home)),
                _ => tracing::debug!("SSH argument -{flag} has no effect"),
            }
        }
        Ok(file)
    }

    /// Reads `only`, or else the user's file and the system's.
    pub(crate) fn read_files(&mut self, only: Option<&Path>) -> Result<(), Problem> {
        let user = self.home.join(".ssh");
        let system = Path::new("/etc/ssh");
        let mut files = vec![
            (user.join("config"), user.as_path()),
            (system.join("ssh_config"), system),
        ];
        files.retain(|(file, _)| file.exists());
        if let Some(only) = only {
            files = vec![(only.to_owned(), user.as_path())];
            files.retain(|(file, _)| file != Path::new("none"));
        }
        loop {
            for (file, folder) in &files {
                self.read_file(file, folder, 0, Applies::Yes)?;
            }
            if self.in_final_pass || !(self.wants_final_pass || self.canonicalizes()) {
                return Ok(());
            }
            // The name is settled before the final pass, which matches on it.
            self.set("hostname", &self.alias.replace('%', "%%"));
            self.in_final_pass = true;
        }
    }

    /// `outer` is what holds for the block that includes the file.
    fn read_file(
        &mut self,
        file: &Path,
        folder: &Path,
        depth: usize,
        outer: Applies,
    ) -> Result<(), Problem> {
        let bytes = std::fs::read(file).map_err(|error| {
            let message = format!("cannot read the SSH configuration: {error}");
            Problem::at(&Location::new(file, 0), message)
        })?;
        let text = UTF_8.decode_with_bom_removal(&bytes).0;
        let mut applies = outer;
        for (line, number) in text.lines().zip(1..) {
            let Some(line) = Directive::parse(line, Some(Location::new(file, number))) else {
                continue;
            };
            match line.keyword.as_str() {
                "host" => {
                    line.value()?;
                    let name = match self.in_final_pass {
                        true => self.host_name()?,
                        false => self.alias.to_owned(),
                    };
                    let holds = list_matches(line.words.iter().map(String::as_str), &name);
                    applies = outer.min(holds.into());
                }
                "match" => applies = outer.min(self.criteria_hold(&line)?),
                _ if applies == Applies::No => {}
                "include" => self.include(&line, folder, depth, applies)?,
                _ if applies == Applies::Yes => self.directives.push(line),
                keyword if line.restricts() && self.first(keyword).is_none() => {
                    let cause = "its `Match` has a criterion that is not supported, so it may or may not apply";
                    let help = "set the option for these hosts ahead of that block, or with -o";
                    return Err(line.problem(cause).help(help));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn include(
        &mut self,
        line: &Directive,
        folder: &Path,
        depth: usize,
        applies: Applies,
    ) -> Result<(), Problem> {
        if depth >= MAX_INCLUDE_DEPTH {
            let problem = line.problem("includes are nested too deeply");
            return Err(problem.help("look for a file that includes itself"));
        }
        let literal = |path: &Path| PathBuf::from(glob::Pattern::escape(&path.to_string_lossy()));
        let like_a_shell = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        for word in &line.words {
            let pattern = literal(folder).join(with_home(Path::new(word), &literal(self.home)));
            let found = glob::glob_with(&pattern.to_string_lossy(), like_a_shell);
            for file in found.map_err(|why| line.problem(why))?.flatten() {
                if file.is_file() {
                    self.read_file(&file, folder, depth + 1, applies)?;
                }
            }
        }
        Ok(())
    }

    fn criteria_hold(&mut self, line: &Directive) -> Result<Applies, Problem> {
        let mut words = line.words.iter();
        let (mut all_hold, mut unsupported) = (true, None);
        while let Some(word) = words.next() {
            let (word, attached) = word
                .split_once('=')
                .map_or((&**word, None), |(w, a)| (w, Some(a)));
            let criterion = word.trim_start_matches('!').to_lowercase();
            let holds = match criterion.as_str() {
                "all" => true,
                "final" | "canonical" => {
                    self.wants_final_pass |= criterion == "final";
                    self.in_final_pass
                }
                _ => {
                    let list = attached.or_else(|| words.next().map(String::as_str));
                    let list =
                        list.ok_or_else(|| line.problem(format!("`{word}` needs a value")))?;
                    let (list, text) = match criterion.as_str() {
                        "host" => (list.to_lowercase(), self.host_name()?),
                        "originalhost" => (list.to_lowercase(), self.alias.to_lowercase()),
                        "user" => (list.to_owned(), self.user()?.to_owned()),
                        "localuser" => (list.to_owned(), local_user().to_owned()),
                        _ => {
                            unsupported = Some(criterion);
                            continue;
                        }
                    };
                    list_matches(list.split(','), &text)
                }
            };
            all_hold &= holds != word.starts_with('!');
        }
        if all_hold && let Some(criterion) = unsupported {
            let cause = format!("`{criterion}` is not supported, so this block is skipped");
            tracing::warn!("{}", line.problem(cause));
            return Ok(Applies::Perhaps);
        }
        Ok(all_hold.into())
    }
}
