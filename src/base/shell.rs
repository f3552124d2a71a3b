//! POSIX shell scripts in which values stay text.

use std::fmt;

/// Shell code. Values enter it only through [`sh!`](crate::sh), which quotes them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Script(String);

impl Script {
    /// Text that is meant as code: a script of ours, or a user's `shell` task.
    pub fn code(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// One simple command, each word quoted.
    pub(crate) fn words<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> Self {
        let quoted: Vec<String> = words.into_iter().map(|w| quote(w.as_ref())).collect();
        Self(quoted.join(" "))
    }

    /// Appends `next` on a line of its own.
    pub fn push(&mut self, next: Script) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0.push_str(&next.0);
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Script> for Script {
    fn from_iter<I: IntoIterator<Item = Script>>(lines: I) -> Self {
        let mut script = Script::default();
        lines.into_iter().for_each(|line| script.push(line));
        script
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::secret::redact(&self.0).fmt(f)
    }
}

/// `text` as exactly one shell word. No word can hold NUL: the transport refuses such a script.
pub(crate) fn quote(text: &str) -> String {
    // A bare word with `=` or of letters alone could be read as an assignment or a keyword.
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,+@".contains(c);
    if text.contains('/') && text.chars().all(plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// What [`sh!`](crate::sh) can put into a script: a value becomes one word, a `Script` stays code.
pub trait Insert {
    fn inserted(&self) -> String;
}

impl Insert for Script {
    fn inserted(&self) -> String {
        self.0.clone()
    }
}

impl<T: fmt::Display + ?Sized> Insert for T {
    fn inserted(&self) -> String {
        quote(&self.to_string())
    }
}

/// Like `format!`, but every argument is quoted:
/// `sh!("mv {} {}", from, to)` or `sh!("rm {p}", p = path)`.
///
/// Names must be passed explicitly; `concat!` keeps `format!` from capturing them unquoted.
#[macro_export]
macro_rules! sh {
    ($code:literal $(, $name:ident = $value:expr)+ $(,)?) => {{
        use $crate::base::shell::Insert as _;
        $crate::base::shell::Script::code(format!(concat!($code) $(, $name = $value.inserted())+))
    }};
    ($code:literal $(, $value:expr)* $(,)?) => {{
        #[allow(unused_imports)]
        use $crate::base::shell::Insert as _;
        $crate::base::shell::Script::code(format!(concat!($code) $(, $value.inserted())*))
    }};
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    fn printed_by_sh(script: &Script) -> String {
        let mut sh = std::process::Command::new("sh");
        let output = sh.args(["-c", script.as_str()]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 200, ..Config::default() })]

        #[test]
        fn any_value_reaches_a_real_shell_as_one_word(
            text in r#"(['"`$(){}\\ \n\t;&|<>*?~#!=/a-c-]|\$\(|[^\x00]){0,24}"#
        ) {
            let script = sh!("printf '[%s]' {}", text);
            prop_assert_eq!(printed_by_sh(&script), format!("[{text}]"));
            let nested = sh!("sh -c {inner}", inner = script.as_str());
            prop_assert_eq!(printed_by_sh(&nested), format!("[{text}]"));
        }
    }

    #[test]
    fn scripts_are_inserted_as_code() {
        let inner = sh!("echo {}", "a b");
        assert_eq!(printed_by_sh(&sh!("{} | tr ' ' _", inner)), "a_b\n");
    }
}
