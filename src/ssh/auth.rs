//! Logs in: keys, certificates, the agent, passwords and keyboard-interactive.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use russh::client::{AuthResult, Handle, KeyboardInteractiveAuthResponse as Interactive};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, HashAlg, PrivateKeyWithHashAlg};
use russh::{MethodKind, MethodSet, Signer};
use tokio::net::UnixStream;

use super::config::Resolved;
use super::connection::Client;
use super::identity::{Identity, KeyFile, KeySource, Keyring};
use super::{Error, ErrorKind};
use crate::base::secret::Secret;

const AGENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PROMPTS: usize = 8;

/// Why an attempt ended without logging in.
pub(crate) enum AuthError {
    /// The host would take this key. The connection is closed before its passphrase is asked for.
    Locked(Arc<KeyFile>),
    /// The host hung up, as it does after MaxAuthTries.
    HungUp,
    Denied,
}

/// One login, which may take several connections.
pub(crate) struct Login<'a> {
    host: &'a Resolved,
    password: Option<&'a Secret>,
    keyring: &'a Keyring,
    rejected: HashSet<String>,
    password_rejected: bool,
    /// What was tried and what came of it, for the error.
    notes: IndexSet<String>,
    allowed: MethodSet,
}

enum Method {
    Key(Box<Identity>),
    Password,
    Interactive,
}

impl Method {
    fn kind(&self) -> MethodKind {
        match self {
            Method::Key(_) => MethodKind::PublicKey,
            Method::Password => MethodKind::Password,
            Method::Interactive => MethodKind::KeyboardInteractive,
        }
    }
}

impl<'a> Login<'a> {
    pub(crate) fn new(
        host: &'a Resolved,
        password: Option<&'a Secret>,
        keyring: &'a Keyring,
    ) -> Self {
        Self {
            host,
            password,
            keyring,
            rejected: HashSet::new(),
            password_rejected: false,
            notes: IndexSet::new(),
            allowed: MethodSet::empty(),
        }
    }

    fn note(&mut self, text: impl Into<String>) {
        self.notes.insert(text.into());
    }

    pub(crate) fn keys_rejected(&self) -> usize {
        self.rejected.len()
    }

    pub(crate) async fn attempt(&mut self, handle: &mut Handle<Client>) -> Result<(), AuthError> {
        let (mut agent, in_agent) = self.agent(handle).await.unzip();
        let identities = self
            .keyring
            .identities(self.host, &in_agent.unwrap_or_default());
        let named_keys = identities
            .iter()
            .take_while(|i| i.named && i.public().is_some())
            .count();
        let mut methods: Vec<Method> = identities
            .into_iter()
            .map(|i| Method::Key(i.into()))
            .collect();
        // A given password goes before default and agent keys.
        let place = self.password.map_or(methods.len(), |_| named_keys);
        methods.splice(place..place, [Method::Password, Method::Interactive]);
        let host = self.host;
        let left = &host.restrictions.methods;
        methods.retain(|method| left.contains(&method.kind()));
        if host.restrictions.orders_methods {
            methods.sort_by_key(|method| left.iter().position(|kind| *kind == method.kind()));
        }

        // Asking which methods are allowed costs a round trip, which a usable key makes needless.
        self.allowed = MethodSet::from([MethodKind::PublicKey].as_slice());
        let (mut asked, mut partial) = (false, false);
        loop {
            let has_password = self.password.is_some() && !self.password_rejected;
            let usable = |method: &Method| {
                self.allowed.contains(&method.kind())
                    && match method {
                        Method::Key(identity) => !self.rejected.contains(&identity.id()),
                        Method::Password => has_password,
                        Method::Interactive => partial || has_password,
                    }
            };
            let next = methods
                .iter()
                .position(usable)
                .filter(|_| asked || self.password.is_none());
            let method = next.map(|index| methods.remove(index));
            let result = match &method {
                None if asked => return Err(AuthError::Denied),
                None => handle.authenticate_none(&self.host.user).await?,
                Some(Method::Key(identity)) => {
                    match self.offer(handle, identity, agent.as_mut()).await? {
                        Some(result) => result,
                        None => continue,
                    }
                }
                Some(Method::Password) => {
                    let password = self.password.map(Secret::expose).unwrap_or_default();
                    handle
                        .authenticate_password(&self.host.user, password)
                        .await?
                }
                Some(Method::Interactive) => self.interactive(handle, partial).await?,
            };
            let AuthResult::Failure {
                remaining_methods,
                partial_success,
            } = result
            else {
                return Ok(());
            };
            asked = true;
            partial |= partial_success;
            let hung_up = remaining_methods.is_empty();
            match method {
                Some(_) if partial_success => self.note("a further factor is required"),
                // The host takes no keys yet, but may after another method.
                Some(method @ Method::Key(_))
                    if !hung_up && !remaining_methods.contains(&method.kind()) =>
                {
                    methods.insert(0, method);
                }
                Some(Method::Key(identity)) => {
                    self.rejected.insert(identity.id());
                    let what =
                        (identity.certificate.as_ref()).map_or("", |_| "the certificate of ");
                    self.note(format!("{what}{} was rejected", identity.label));
                }
                // The other password method is not tried: each wrong guess counts towards a lockout.
                Some(_) if self.password.is_some() => {
                    self.password_rejected = true;
                    self.note("the password was rejected");
                }
                Some(_) => self.note("the host's questions got no accepted answer"),
                None => {}
            }
            if hung_up {
                return Err(AuthError::HungUp);
            }
            self.allowed = remaining_methods;
        }
    }

    async fn agent(&mut self, handle: &mut Handle<Client>) -> Option<(Agent, Vec<AgentIdentity>)> {
        let socket = self.host.agent.as_ref()?;
        let binding = handle.agent_session_binding().cloned();
        let list = async {
            let mut agent = AgentClient::connect_uds(socket).await.ok()?;
            if let Some(binding) = &binding {
                // Keys added with `ssh-add -h` need this; older agents refuse it.
                let _ = agent.bind_session(binding, false).await;
            }
            let held = agent.request_identities().await.ok()?;
            Some((agent, held))
        };
        let found = tokio::time::timeout(AGENT_TIMEOUT, list)
            .await
            .ok()
            .flatten();
        if found.is_none() {
            self.note(format!("the agent at {} does not answer", socket.display()));
        }
        found
    }

    /// `None` if the identity turned out to be unusable here.
    async fn offer(
        &mut self,
        handle: &mut Handle<Client>,
        identity: &Identity,
        agent: Option<&mut Agent>,
    ) -> Result<Option<AuthResult>, AuthError> {
        let user = &self.host.user;
        let hash = match identity
            .public()
            .is_some_and(|key| key.algorithm().is_rsa())
        {
            true => handle
                .best_supported_rsa_hash()
                .await?
                .unwrap_or(Some(HashAlg::Sha256)),
            false => None,
        };
        let hash = match self.allowed_hash(identity, hash) {
            Ok(hash) => hash,
            Err(fault) => {
                self.note(format!("{} {fault}", identity.label));
                return Ok(None);
            }
        };
        let (public, agent) = match &identity.source {
            KeySource::Agent(public) => (public, agent),
            KeySource::File(file) => match file.private.get() {
                None if self.host.restrictions.is_batch => {
                    let label = &identity.label;
                    self.note(format!("{label} needs a passphrase, and BatchMode is on"));
                    return Ok(None);
                }
                None => (
                    file.public()
                        .ok_or_else(|| AuthError::Locked(file.clone()))?,
                    None,
                ),
                Some(Err(why)) => {
                    self.note(format!("{} cannot be used: {why}", identity.label));
                    return Ok(None);
                }
                Some(Ok(key)) => {
                    let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
                    return Ok(Some(match identity.certificate.clone() {
                        Some(cert) => handle.authenticate_openssh_cert(user, key, cert).await?,
                        None => handle.authenticate_publickey_direct(user, key).await?,
                    }));
                }
            },
        };
        let mut signer = AgentSigner {
            agent,
            key_alone: public.clone().into(),
        };
        let result = match identity.certificate.clone() {
            Some(cert) => {
                handle
                    .authenticate_certificate_with(user, cert, hash, &mut signer)
                    .await
            }
            None => {
                handle
                    .authenticate_publickey_with(user, public.clone(), hash, &mut signer)
                    .await
            }
        };
        match (result, &identity.source) {
            (Ok(result), _) => Ok(Some(result)),
            (Err(Unsigned::Closed(_)), _) => Err(AuthError::HungUp),
            (Err(Unsigned::Refused), KeySource::File(file)) => Err(AuthError::Locked(file.clone())),
            (Err(Unsigned::Refused), KeySource::Agent(_)) => {
                self.note(format!("the agent would not sign with {}", identity.label));
                Ok(None)
            }
        }
    }

    /// What to sign with, given the `best` hash that the host takes for an RSA key; or why the
    /// options rule the identity out.
    fn allowed_hash(
        &self,
        identity: &Identity,
        best: Option<HashAlg>,
    ) -> Result<Option<HashAlg>, String> {
        let restrictions = &self.host.restrictions;
        let Some(key) = identity.public() else {
            return Ok(best);
        };
        if let Some(fault) = restrictions.size_fault(key.key_data()) {
            return Err(fault);
        }
        let is_allowed = |hash: &Option<HashAlg>| {
            let algorithm = match key.algorithm() {
                Algorithm::Rsa { .. } => Algorithm::Rsa { hash: *hash },
                other => other,
            };
            let name = match identity.certificate {
                Some(_) => algorithm.to_certificate_type(),
                None => algorithm.as_str().to_owned(),
            };
            restrictions.algorithms.user_keys.allows(&name)
        };
        let hashes = [best, best.and(Some(HashAlg::Sha256))];
        let found = hashes.into_iter().find(is_allowed);
        found.ok_or_else(|| "is of a type that PubkeyAcceptedAlgorithms does not allow".to_owned())
    }

    /// The password answers the first hidden question. The operator answers a second factor.
    async fn interactive(
        &self,
        handle: &mut Handle<Client>,
        partial: bool,
    ) -> Result<AuthResult, AuthError> {
        let mut password = self.password.filter(|_| !self.password_rejected);
        let user = &self.host.user;
        let devices = self.host.restrictions.interactive_devices.clone();
        let mut reply = handle
            .authenticate_keyboard_interactive_start(user, devices)
            .await?;
        for _ in 0..MAX_PROMPTS {
            let prompts = match reply {
                Interactive::Success => return Ok(AuthResult::Success),
                Interactive::Failure {
                    remaining_methods,
                    partial_success,
                } => {
                    return Ok(AuthResult::Failure {
                        remaining_methods,
                        partial_success,
                    });
                }
                Interactive::InfoRequest { prompts, .. } => prompts,
            };
            let mut answers = Vec::new();
            for asked in prompts {
                let text = asked.prompt.replace(char::is_control, " ");
                let fits = !asked.echo && (!partial || text.to_lowercase().contains("password"));
                answers.push(match password.take_if(|_| fits) {
                    Some(password) => password.expose().to_owned(),
                    None => {
                        let question = format!("({user}@{}) {text}", self.host.host_name);
                        let answer = self
                            .keyring
                            .with_prompt(move |prompt| prompt.ask(&question));
                        answer.await.and_then(Result::ok).unwrap_or_default()
                    }
                });
            }
            reply = handle
                .authenticate_keyboard_interactive_respond(answers)
                .await?;
        }
        Err(AuthError::Denied)
    }

    pub(crate) fn denied(&self) -> Error {
        let Resolved {
            user, host_name, ..
        } = self.host;
        let mut notes: Vec<String> = self.notes.iter().cloned().collect();
        if notes.is_empty() {
            notes.push("there is no key or password that it takes".into());
        }
        let left = &self.host.restrictions.methods;
        if self.password.is_some() && *left == [MethodKind::PublicKey] {
            notes.push("the SSH options forbid passwords".into());
        } else if !left.contains(&MethodKind::PublicKey) {
            notes.push("the SSH options forbid keys".into());
        }
        let methods: Vec<&str> = self.allowed.iter().map(<&str>::from).collect();
        let message = format!(
            "cannot log in to {host_name} as {user}: {} (the host allows {})",
            notes.join("; "),
            methods.join(", "),
        );
        let takes_password = self
            .allowed
            .iter()
            .any(|method| *method != MethodKind::PublicKey);
        Error::new(ErrorKind::Authentication, message).help(match takes_password {
            true => "check `ssh.user` and `ssh.key` (or -u and --private-key), or give a password with -k",
            false => "check `ssh.user` and `ssh.key` (or -u and --private-key)",
        })
    }
}

impl From<russh::Error> for AuthError {
    fn from(_: russh::Error) -> Self {
        Self::HungUp
    }
}

type Agent = AgentClient<UnixStream>;

/// With no agent it signs nothing, which still shows whether the host would take a locked key.
struct AgentSigner<'a> {
    agent: Option<&'a mut Agent>,
    key_alone: AgentIdentity,
}

#[derive(Debug, thiserror::Error)]
enum Unsigned {
    #[error("no signature was made")]
    Refused,
    #[error(transparent)]
    Closed(#[from] russh::SendError),
}

impl Signer for AgentSigner<'_> {
    type Error = Unsigned;

    async fn auth_sign(
        &mut self,
        identity: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, Unsigned> {
        let agent = self.agent.as_mut().ok_or(Unsigned::Refused)?;
        let mut signed = agent.sign_request(identity, hash, data.clone()).await;
        if signed.is_err() && matches!(identity, AgentIdentity::Certificate { .. }) {
            // The certificate may be a file, with only its key in the agent.
            signed = agent.sign_request(&self.key_alone, hash, data).await;
        }
        signed.map_err(|_| Unsigned::Refused)
    }
}
