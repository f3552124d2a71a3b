//! Charts in OCI registries.

use std::collections::BTreeSet;

use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use super::fetch::{Found, choose};
use crate::artifacts::download::{Downloads, Progress, causes};
use crate::artifacts::release::digest_hex;
use crate::base::event::Failure;

/// Helm's, and the one that it wrote before 3.7.
const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
const TAGS_A_PAGE: usize = 100;
const MOST_PAGES: usize = 500;

struct Repository<'a> {
    downloads: &'a Downloads,
    client: Client,
    login: RegistryAuth,
    /// At its mirror, if it has one.
    address: String,
    named: Reference,
}

pub(super) async fn pull(
    downloads: &Downloads,
    reference: &str,
    asked: &str,
    plain_http: bool,
    progress: Progress<'_>,
) -> Result<Found, Failure> {
    progress(format!("pulling {reference}"));
    let repository = Repository::open(downloads, reference, plain_http)?;
    let (client, login) = (&repository.client, &repository.login);
    let version = match semver::Version::parse(asked.trim_start_matches('v')) {
        Ok(_) if repository.has(asked).await => asked.to_owned(),
        _ => {
            let tags = repository.versions().await?;
            let offered = Vec::from_iter(tags.iter().map(String::as_str));
            choose(reference, asked, &offered)?.to_owned()
        }
    };
    let tagged = repository.tagged(&version);
    let manifest = || client.pull_manifest_raw(&tagged, login, &[OCI_IMAGE_MEDIA_TYPE]);
    let (manifest, _) = repository.patiently(manifest).await?;
    let layers = serde_json::from_slice(&manifest).map(|own: OciImageManifest| own.layers);
    let layer = (layers.unwrap_or_default().into_iter())
        .find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
    let (sha256, layer) = (layer.and_then(|layer| Some((digest_hex(&layer.digest)?, layer))))
        .ok_or_else(|| Failure::new(format!("{reference}:{version} is not a Helm chart")))?;
    let file = match downloads.cached(&sha256).await? {
        Some(file) => file,
        None => {
            // The client verifies it against its digest.
            let blob = || async {
                let mut content = Vec::new();
                client.pull_blob(&tagged, &layer, &mut content).await?;
                Ok(content)
            };
            downloads.store(&repository.patiently(blob).await?).await?
        }
    };
    let url = format!("{reference}:{}", tagged.tag().unwrap_or_default());
    Ok(Found { version, url, file })
}

impl<'a> Repository<'a> {
    fn open(downloads: &'a Downloads, reference: &str, plain_http: bool) -> Result<Self, Failure> {
        let settings = downloads.settings();
        let address = settings.mirrored(reference);
        let name = address.trim_start_matches("oci://");
        let (host, path) = name.split_once('/').unwrap_or((name, ""));
        let known = settings.registries.iter().find(|own| own.host == host);
        let users_ca = known.and_then(|own| own.authority.as_ref());
        let certificates = (settings.cas.iter().chain(users_ca))
            .flat_map(|pem| x509_parser::pem::Pem::iter_from_buffer(pem.as_bytes()))
            .map_while(Result::ok)
            .map(|block| Certificate {
                encoding: CertificateEncoding::Der,
                data: block.contents,
            });
        let config = ClientConfig {
            protocol: match plain_http || known.is_some_and(|own| own.plain_http) {
                true => ClientProtocol::Http,
                false => ClientProtocol::Https,
            },
            extra_root_certificates: certificates.collect(),
            connect_timeout: Some(settings.patience.stall / 2),
            read_timeout: Some(settings.patience.stall),
            ..ClientConfig::default()
        };
        Ok(Self {
            downloads,
            client: Client::try_from(config).map_err(|error| failure(&address, &error))?,
            login: match settings.login(&address)? {
                Some((user, password)) => {
                    RegistryAuth::Basic(user.into(), password.expose().into())
                }
                None => RegistryAuth::Anonymous,
            },
            named: Reference::with_tag(host.into(), path.into(), "latest".into()),
            address,
        })
    }

    /// A tag cannot hold `+`.
    fn tagged(&self, version: &str) -> Reference {
        let (host, path) = (self.named.registry(), self.named.repository());
        Reference::with_tag(host.into(), path.into(), version.replace('+', "_"))
    }

    async fn has(&self, version: &str) -> bool {
        let tagged = self.tagged(version);
        let manifest =
            (self.client).pull_manifest_raw(&tagged, &self.login, &[OCI_IMAGE_MEDIA_TYPE]);
        manifest.await.is_ok()
    }

    async fn versions(&self) -> Result<BTreeSet<String>, Failure> {
        let (mut versions, mut last) = (BTreeSet::new(), None::<String>);
        for _ in 0..MOST_PAGES {
            let after = last.as_deref();
            let page =
                || (self.client).list_tags(&self.named, &self.login, Some(TAGS_A_PAGE), after);
            let (tags, before) = (self.patiently(page).await?.tags, versions.len());
            versions.extend(tags.iter().map(|tag| tag.replace('_', "+")));
            // Some registries know no pages, and give the same list again.
            if tags.len() < TAGS_A_PAGE || versions.len() == before {
                break;
            }
            last = tags.last().cloned();
        }
        Ok(versions)
    }

    async fn patiently<T, F>(&self, request: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (patience, mut failures) = (self.downloads.settings().patience, 0);
        loop {
            failures += 1;
            match request().await {
                Err(error) if is_passing(&error) && failures < patience.attempts => {}
                other => return other.map_err(|error| failure(&self.address, &error)),
            }
            tokio::time::sleep(patience.pause(failures)).await;
        }
    }
}

fn is_passing(error: &Error) -> bool {
    match error {
        Error::ServerError { code, .. } => matches!(code, 408 | 429 | 500..),
        Error::RegistryError { envelope, .. } => {
            (envelope.errors.iter()).any(|own| own.code == OciErrorCode::Toomanyrequests)
        }
        Error::RequestError(_) => !causes(error).contains("invalid peer certificate"),
        _ => false,
    }
}

fn failure(address: &str, error: &Error) -> Failure {
    let help = match error {
        Error::UnauthorizedError { .. } | Error::AuthenticationFailure(_) => {
            "artifacts.logins holds the credentials for a registry"
        }
        Error::RequestError(_) => {
            "artifacts.ca_file names a private authority; `plain_http: true` goes without TLS"
        }
        _ => "check the chart's name and version",
    };
    Failure::new(format!("cannot pull {address}: {:.400}", causes(error))).with_help(help)
}
