//! What a request to the API can end in.

use crate::event::Failure;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API refused the request ({code}): {message}")]
    Refused { code: u16, message: String },
    #[error("no API server answers: {0}")]
    Unavailable(String),
}

impl Error {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Failure::new(error.to_string())
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused {
                code: status.code,
                message: status.message,
            };
        }
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::Unavailable(cause.to_string())
    }
}
