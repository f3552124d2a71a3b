//! Objects of known kinds, as k8s-openapi's types.
//!
//! The types drop the fields that they do not know, so write with a patch and never with one of them.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, Error};

/// The one way from JSON to a type: each further deserializer would compile every type again.
pub(crate) fn parse<T: DeserializeOwned>(object: &Value) -> Result<T, Error> {
    T::deserialize(object).map_err(|error| Error::Malformed(error.to_string()))
}

impl Api {
    pub(crate) async fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        self.get(path).await?.as_ref().map(parse).transpose()
    }

    pub(crate) async fn list_as<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, Error> {
        self.list(path).await?.iter().map(parse).collect()
    }

    /// [`Api::watch_until`], for an object of a known kind.
    pub(crate) async fn watch_as<T: DeserializeOwned>(
        &self,
        path: &str,
        limit: Duration,
        check: impl Fn(&T) -> Result<(), String> + Send + Sync,
    ) -> Result<T, String> {
        let read = |object: &Value| parse::<T>(object).map_err(|error| error.to_string());
        let check = |object: &Value| check(&read(object)?);
        let seen = self.watch_until(path, limit, &check).await?;
        read(&seen)
    }
}
