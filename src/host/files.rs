//! Small files whose content Rust decides: keys, certificates and the cluster's records.
//!
//! The survey reads them once, so comparing them costs no round trip.

use std::collections::BTreeMap;

use crate::ansible::modules::file::replace_script;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::graph::Step;
use crate::base::hash;
use crate::base::shell::Script;
use crate::config::layout;
use crate::{sh, ssh};

/// The files that a host holds, by path: their text and mode.
#[derive(Clone, Default)]
pub struct HostFiles(BTreeMap<String, (String, u32)>);

/// A file as it should be.
#[derive(Clone)]
pub struct DesiredFile {
    pub path: String,
    pub text: String,
    pub(crate) mode: u32,
    reason: Option<String>,
}

impl DesiredFile {
    pub(crate) fn public(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
            mode: 0o644,
            reason: None,
        }
    }

    pub fn private(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            mode: 0o600,
            ..Self::public(path, text)
        }
    }

    /// Says why the file is written.
    pub(crate) fn because(self, reason: Option<String>) -> Self {
        Self { reason, ..self }
    }

    /// Its path, and why it is written.
    pub(crate) fn label(&self) -> String {
        match &self.reason {
            Some(reason) => format!("{} ({reason})", self.path),
            None => self.path.clone(),
        }
    }

    fn change(&self, found: &HostFiles) -> Change {
        let is_new = found.get(&self.path).is_none();
        Change::of_file(format!("write {}", self.label()), is_new)
    }

    pub async fn write(&self, host: &ssh::Host) -> Result<(), Failure> {
        let folder = self.path.rsplit_once('/').map_or("/", |(folder, _)| folder);
        let replace = replace_script(&self.path, &hash::sha256(&self.text), self.mode);
        let script = sh!("mkdir -p {} || exit\n{}", folder, replace);
        let output = host
            .run_with_input(&ssh::User::Root, &script, self.text.as_bytes())
            .await?;
        output.checked(&format!("writing {}", self.path)).map(drop)
    }
}

impl HostFiles {
    /// Prints `MODE PATH` for each file, an empty line, then `PATH:LINE` for each line.
    pub(crate) fn probe() -> Script {
        sh!(
            r#"set --
for file in {identity} {membership} {client} {server} {failure} {kubernetes}/*.conf {pki}/*.* {pki}/etcd/*.*; do
  [ -f "$file" ] && set -- "$@" "$file"
done
[ $# -gt 0 ] || exit 0
stat -Lc '%a %n' "$@" && echo && {{ grep -aH '' "$@" || [ $? = 1 ]; }}"#,
            identity = layout::IDENTITY,
            membership = layout::MEMBERSHIP,
            client = layout::KUBELET_CLIENT,
            server = layout::KUBELET_SERVER,
            failure = layout::RENEWAL_FAILURE,
            kubernetes = layout::KUBERNETES,
            pki = layout::PKI,
        )
    }

    pub(crate) fn parse(output: &str) -> Self {
        let (modes, lines) = output.split_once("\n\n").unwrap_or((output, ""));
        let mut files = BTreeMap::new();
        for (mode, path) in modes.lines().filter_map(|line| line.split_once(' ')) {
            files.insert(
                path.to_owned(),
                (String::new(), u32::from_str_radix(mode, 8).unwrap_or(0)),
            );
        }
        for (path, line) in lines
            .split_terminator('\n')
            .filter_map(|line| line.split_once(':'))
        {
            if let Some((text, _)) = files.get_mut(path) {
                text.push_str(line);
                text.push('\n');
            }
        }
        Self(files)
    }

    pub fn get(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(|(text, _)| text.as_str())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(path, (text, _))| (path.as_str(), text.as_str()))
    }

    pub(crate) fn has(&self, wanted: &DesiredFile) -> bool {
        self.0
            .get(&wanted.path)
            .is_some_and(|(text, mode)| *text == wanted.text && *mode == wanted.mode)
    }

    /// Writes, in order, those of `files` that differ from what the host holds, as one task.
    pub async fn converge(
        &self,
        host: &ssh::Host,
        step: &Step,
        mode: Mode,
        task: &str,
        files: &[DesiredFile],
    ) -> Result<(), Failure> {
        let differing: Vec<&DesiredFile> = files.iter().filter(|file| !self.has(file)).collect();
        if mode == Mode::Apply {
            for file in &differing {
                file.write(host)
                    .await
                    .map_err(|failure| failure.in_task(task))?;
            }
        }
        step.task(
            task,
            Outcome::of(differing.into_iter().map(|file| file.change(self))),
        );
        Ok(())
    }
}

impl<'a> FromIterator<&'a DesiredFile> for HostFiles {
    fn from_iter<I: IntoIterator<Item = &'a DesiredFile>>(files: I) -> Self {
        let entry = |file: &DesiredFile| (file.path.clone(), (file.text.clone(), file.mode));
        Self(files.into_iter().map(entry).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_mode_both_count() {
        let files = HostFiles::parse("600 /a\n644 /b\n644 /empty\n\n/a:x: y\n/a:\n/a:z\n/b:1\n");
        assert!(files.has(&DesiredFile::private("/a", "x: y\n\nz\n")));
        assert!(!files.has(&DesiredFile::private("/b", "1\n")));
        assert!(!files.has(&DesiredFile::public("/b", "2\n")));
        assert_eq!((files.get("/empty"), files.get("/c")), (Some(""), None));
    }
}
