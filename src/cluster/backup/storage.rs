//! A backup on the operator's disk. Encryption is the work of the `age` binary, through pipes.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::{Child, Command};

use crate::base::problem::Problem;

fn start_age(command: &mut Command) -> Result<Child, Problem> {
    command.stderr(Stdio::piped()).spawn().map_err(|error| {
        problem!("cannot run age: {error}")
            .help("install age on this machine; most systems have a package of that name")
    })
}

/// A running `age`, if one was needed.
pub(crate) struct Age(Option<Child>);

impl Age {
    /// Fails with age's error message, or with `None` if it was killed.
    async fn wait(self) -> Result<(), Option<String>> {
        let Some(child) = self.0 else { return Ok(()) };
        let output = child
            .wait_with_output()
            .await
            .map_err(|error| error.to_string())?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        match output.status.code() {
            Some(0) => Ok(()),
            Some(_) => Err(Some(
                stderr.lines().next().unwrap_or("age failed").to_owned(),
            )),
            None => Err(None),
        }
    }

    /// Ends a decryption. A reader that stopped early has killed it, and knows why.
    pub(super) async fn finish(self, source: &Source) -> Result<(), Problem> {
        match self.wait().await {
            Ok(()) | Err(None) => Ok(()),
            Err(Some(why)) => Err(problem!("cannot decrypt {}: {why}", source.path.display())
                .help("--identity needs the key of one of the backup's recipients, and a whole encrypted file")),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    /// The age key that decrypts it.
    pub identity: Option<PathBuf>,
}

type Reader = Box<dyn AsyncRead + Unpin + Send>;

impl Source {
    pub(super) async fn open(&self) -> Result<(Reader, Age), Problem> {
        let unreadable =
            |error: io::Error| problem!("cannot read {}: {error}", self.path.display());
        if !fs::metadata(&self.path).map_err(unreadable)?.is_file() {
            let problem = problem!("{} is not a regular file", self.path.display());
            return Err(problem
                .help("name a file: it is read once to verify it, and again for each member"));
        }
        let file = tokio::fs::File::open(&self.path)
            .await
            .map_err(unreadable)?;
        let Some(identity) = &self.identity else {
            return Ok((Box::new(file), Age(None)));
        };
        let file = file.into_std().await;
        let mut age = start_age(
            Command::new("age")
                .args(["--decrypt", "--identity"])
                .arg(identity)
                .stdin(file)
                .stdout(Stdio::piped()),
        )?;
        let plain = age
            .stdout
            .take()
            .ok_or_else(|| Problem::new("age has no output"))?;
        Ok((Box::new(plain), Age(Some(age))))
    }
}

/// A backup being written beside its path. Unless it is finished, it is removed on drop.
pub(crate) struct Destination {
    pub path: PathBuf,
    recipients: Vec<String>,
    replace: bool,
    unfinished: PathBuf,
    /// Locked, which tells a backup that is running from one that was killed.
    file: File,
}

fn taken(path: &Path) -> Problem {
    problem!("{} exists already", path.display())
        .help("choose another name, or add --force to replace it")
}

fn encrypting(recipients: &[String]) -> Command {
    let mut command = Command::new("age");
    command.args(
        recipients
            .iter()
            .map(|recipient| format!("--recipient={recipient}")),
    );
    command
}

impl Destination {
    /// Finds every fault that it can before a host is asked for anything.
    pub(crate) async fn create(
        path: &Path,
        recipients: &[String],
        replace: bool,
    ) -> Result<Self, Problem> {
        let found = fs::symlink_metadata(path).ok();
        let names_file = found.as_ref().is_none_or(fs::Metadata::is_file)
            && !path.to_string_lossy().ends_with('/');
        let Some(name) = path.file_name().filter(|_| names_file) else {
            return Err(problem!("{} is not a regular file", path.display())
                .help("give --out the name of a file, such as backup.tar"));
        };
        if found.is_some() && !replace {
            return Err(taken(path));
        }
        if recipients
            .iter()
            .any(|recipient| recipient.starts_with("AGE-SECRET-KEY-"))
        {
            return Err(Problem::new("--recipient was given a secret key")
                .help("give it the public one, which `age-keygen -y FILE` prints"));
        }
        if !recipients.is_empty() {
            let check = start_age(
                encrypting(recipients)
                    .stdin(Stdio::null())
                    .stdout(Stdio::piped()),
            )?;
            Age(Some(check)).wait().await.map_err(|why| {
                problem!("cannot encrypt: {}", why.unwrap_or_default())
                    .help("give --recipient a public key, such as age1...")
            })?;
        }

        let unfinished = path.with_file_name(format!(".{}.provision-new", name.to_string_lossy()));
        if fs::symlink_metadata(&unfinished).is_ok_and(|left| left.is_file()) {
            if File::open(&unfinished)
                .is_ok_and(|left| matches!(left.try_lock(), Err(TryLockError::WouldBlock)))
            {
                return Err(problem!("another backup is writing {}", path.display())
                    .help("wait for it, or choose another name"));
            }
            let _ = fs::remove_file(&unfinished);
        }
        let created = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&unfinished);
        let file = created.map_err(|error| {
            problem!("cannot write {}: {error}", path.display())
                .help("name a file in a folder that exists and is yours")
        })?;
        // Some file systems have no locks.
        let _ = file.try_lock();
        Ok(Self {
            path: path.to_owned(),
            recipients: recipients.to_vec(),
            replace,
            unfinished,
            file,
        })
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        !self.recipients.is_empty()
    }

    fn unwritable(&self, why: impl std::fmt::Display) -> Problem {
        problem!("cannot write {}: {why}", self.path.display())
    }

    /// The writer must be dropped before [`finish`](Self::finish).
    pub(crate) fn writer(&self) -> Result<(Box<dyn AsyncWrite + Unpin + Send>, Age), Problem> {
        let file = self
            .file
            .try_clone()
            .map_err(|error| self.unwritable(error))?;
        if !self.is_encrypted() {
            return Ok((Box::new(tokio::fs::File::from_std(file)), Age(None)));
        }
        let mut age = start_age(
            encrypting(&self.recipients)
                .stdin(Stdio::piped())
                .stdout(file)
                .kill_on_drop(true),
        )?;
        let input = age
            .stdin
            .take()
            .ok_or_else(|| Problem::new("age has no input"))?;
        Ok((Box::new(input), Age(Some(age))))
    }

    /// Gives the file its name, and returns its size.
    pub(crate) async fn finish(self, age: Age) -> Result<u64, Problem> {
        age.wait()
            .await
            .map_err(|why| self.unwritable(why.unwrap_or_else(|| "age was killed".to_owned())))?;
        self.publish().map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => taken(&self.path),
            _ => self.unwritable(error),
        })
    }

    fn publish(&self) -> io::Result<u64> {
        self.file.sync_all()?;
        // Unlike a rename, a link never replaces. Not every file system has links.
        if self.replace || fs::hard_link(&self.unfinished, &self.path).is_err() {
            if !self.replace && fs::symlink_metadata(&self.path).is_ok() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            fs::rename(&self.unfinished, &self.path)?;
        }
        let _ = File::open(self.path.with_file_name(".")).and_then(|folder| folder.sync_all());
        Ok(self.file.metadata()?.len())
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.unfinished);
    }
}
