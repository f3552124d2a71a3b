//! SSH that behaves like the user's own `ssh`. `docs/ssh.md` describes the behaviour and protocol.

/// An [`Error`] of the named [`ErrorKind`], with a formatted message.
macro_rules! ssh_error {
    ($kind:ident, $($message:tt)+) => {
        $crate::ssh::Error::new($crate::ssh::ErrorKind::$kind, format!($($message)+))
    };
}

mod auth;
pub mod config;
mod connection;
mod dial;
mod error;
mod frames;
mod host;
mod identity;
mod known_hosts;
mod local;
mod login;
mod meter;
mod output;
mod pattern;
mod revoked;
mod session;
mod settings;
mod shell;
mod sudo;
mod wire;

pub(crate) use connection::pipe::Stream;
pub(crate) use error::UnknownKey;
pub use error::{Error, ErrorKind};
pub use host::Host;
pub use host::link::Connector;
pub(crate) use login::Login;
pub use output::Output;
pub(crate) use session::Session;
pub use settings::{HostKeys, Prompt, Settings, Target, User};

/// Code that gives a script the umask of the login, in place of the usual 022.
pub(crate) const LOGIN_UMASK: &str = r#"umask "${_p_umask:-022}""#;

/// Code that gives a script the variables of the login, or of sudo, in place of the fixed ones.
/// A subshell tries them first, since one that is read-only would end the script.
pub(crate) const LOGIN_ENVIRONMENT: &str = r#"if [ -n "${_p_env-}" ] && (eval "$_p_env") 2>/dev/null; then unset LC_ALL; eval "$_p_env"; fi"#;

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::new(ErrorKind::Local, "the system gave no random numbers"))?;
    Ok(bytes)
}
