//! What a request to the API can end in.

use crate::base::event::Failure;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API refused the request ({code}): {message}")]
    Refused { code: u16, message: String },
    /// The last answer, after every server has had time to recover.
    #[error("the API keeps failing the request ({code}): {message}")]
    Failing { code: u16, message: String },
    /// A webhook that is not dead has pods, which may yet answer.
    #[error(
        "the admission webhook {name} does not answer, so the API refuses the request: {message}"
    )]
    Webhook {
        name: String,
        message: String,
        is_dead: bool,
    },
    #[error("no API server answers: {0}")]
    Unavailable(String),
    #[error("the API's answer cannot be read: {0}")]
    Malformed(String),
}

impl Error {
    pub(crate) fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }

    pub(crate) fn is_dead_webhook(&self) -> bool {
        matches!(self, Self::Webhook { is_dead: true, .. })
    }

    /// The error for a request that got no whole answer, by its deepest cause.
    pub(super) fn unavailable(error: &dyn std::error::Error) -> Self {
        Self::Unavailable(crate::base::http::root_cause(error))
    }

    /// The error for a request whose last answer was a server error.
    pub(crate) fn failing(code: u16, message: String, is_dead: bool) -> Self {
        match super::webhook::silent(&message).map(str::to_owned) {
            Some(name) => Self::Webhook {
                name,
                message,
                is_dead,
            },
            None => Self::Failing { code, message },
        }
    }

    pub(crate) fn help(&self) -> Option<&'static str> {
        matches!(self, Self::Webhook { .. }).then_some(
            "bring the webhook's server back, or delete its configuration: `kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations` lists them",
        )
    }

    /// The failure of `what`, for this reason.
    pub(crate) fn explains(&self, what: &str) -> Failure {
        self.failure(format!("{what}: {self}"))
    }

    fn failure(&self, message: String) -> Failure {
        let mut failure = Failure::new(message);
        failure.help = self.help().map(str::to_owned);
        failure
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        error.failure(error.to_string())
    }
}
