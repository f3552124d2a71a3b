//! `bundle push`: every image into a registry, where `artifacts.image_registry` looks for it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, StatusCode};
use serde::Serialize;

use super::Callbacks;
use crate::addons::images::relocate;
use crate::artifacts::download::registry::{Name, Repository};
use crate::artifacts::download::{Body, Downloads, Request, Response, Settings};
use crate::artifacts::{Bundle, Document, ImageBlob};
use crate::base::event::Failure;
use crate::base::problem::Problem;

const BLOBS_AT_ONCE: usize = 3;
/// The client cannot tell a long upload from a silent server.
const LONGEST_UPLOAD: Duration = Duration::from_secs(3600);
const UPLOADS_OF_A_BLOB: u32 = 3;
const CREDENTIALS_HELP: &str =
    "give --username, or credentials in artifacts.logins; they must be allowed to push";

#[derive(Serialize)]
pub(crate) struct Pushed {
    pub name: String,
    pub digest: String,
    /// Whether the registry lacked it.
    pub changed: bool,
    /// Of the layers that were sent.
    pub bytes: u64,
}

pub(crate) struct Target {
    /// In the registry.
    name: Name,
    top: Document,
    digest: String,
    image_blobs: Vec<ImageBlob>,
}

/// What goes where. Two images may not come to share a name.
pub(crate) fn loads(bundle: &Bundle, registry: &str) -> Result<Vec<Target>, Problem> {
    let (mut targets, mut tags) = (Vec::new(), BTreeMap::new());
    for (image, manifests) in bundle.images() {
        let failed = |cause: String| problem!("cannot push {image}: {cause}");
        let image_blobs = bundle.image_blobs(&image, &manifests)?;
        let top = Document::top(&image, &manifests, |digest| bundle.document(digest));
        let top = top.map_err(|error| failed(error.to_string()))?;
        let digest = top.digest();
        let mut name = Name::parse(&relocate(&image, Some(registry)))
            .map_err(|why| failed(why.to_string()))?;
        if let Some(tag) = &name.tag {
            let place = format!("{}/{}:{tag}", name.host, name.path);
            let (first, tagged) = tags
                .entry(place.clone())
                .or_insert((image.clone(), digest.clone()));
            if *tagged != digest {
                // What is named by its digest can do without the tag.
                name.digest
                    .as_ref()
                    .ok_or_else(|| failed(format!("{first} would be {place} too")))?;
                name.tag = None;
            }
        }
        targets.push(Target {
            name,
            top,
            digest,
            image_blobs,
        });
    }
    Ok(targets)
}

pub(crate) async fn push(
    bundle: &Bundle,
    targets: &[Target],
    settings: Settings,
    ui: Callbacks<'_>,
) -> Result<Vec<Pushed>, Failure> {
    let mut patient = settings.clone();
    patient.retry.stall = LONGEST_UPLOAD;
    // Nothing is pinned, so there is no lock file.
    let [asking, sending] =
        [settings, patient].map(|settings| Downloads::new(settings, Default::default()));
    let mut all = Vec::new();
    for target in targets {
        let name = target.name.to_string();
        let address = format!("{}/{}", target.name.host, target.name.path);
        (ui.progress)(format!("pushing {name}"));
        let reference = target.name.tag.as_ref().unwrap_or(&target.digest);
        let changed = !is_current(&asking.repository(&address), reference, target).await?;
        let repository = sending.repository(&address);
        let (verb, bytes) = match changed {
            true => (
                "pushed ",
                Box::pin(send(&repository, bundle, reference, target)).await?,
            ),
            false => ("present", 0),
        };
        (ui.note)(format!("{verb} {name}"));
        let digest = target.digest.clone();
        all.push(Pushed {
            name,
            digest,
            changed,
            bytes,
        });
    }
    Ok(all)
}

async fn is_current(
    repository: &Repository<'_>,
    reference: &str,
    target: &Target,
) -> Result<bool, Failure> {
    let ask = repository.request(Method::HEAD, &format!("manifests/{reference}"));
    let ask = ask.with_header("accept", &target.top.media_type);
    let answer = repository.send(ask).await;
    let answer = answer.map_err(|failure| match failure.message.contains("certificate") {
        true => failure.with_help("--ca-file names the registry's CA"),
        false => failure,
    })?;
    Ok(answer.status == StatusCode::OK
        && answer.header("docker-content-digest") == Some(&target.digest))
}

/// The tag comes last, so that it never names what is incomplete.
async fn send(
    repository: &Repository<'_>,
    bundle: &Bundle,
    reference: &str,
    target: &Target,
) -> Result<u64, Failure> {
    let (mut manifests, blobs): (Vec<_>, Vec<_>) =
        (target.image_blobs.iter()).partition(|blob| blob.media_type.is_some());
    manifests.retain(|manifest| manifest.digest != target.digest);
    let blobs = BTreeMap::from_iter(blobs.into_iter().map(|blob| (&blob.digest, blob)));
    let uploads = Vec::from_iter(blobs.into_values().map(|blob| upload(repository, blob)));
    let sent: Vec<u64> = stream::iter(uploads)
        .buffer_unordered(BLOBS_AT_ONCE)
        .try_collect()
        .await?;
    for piece in manifests {
        let document = (bundle.document(&piece.digest))
            .map_err(|error| failure!("cannot read {}: {error}", piece.path.display()))?;
        put_manifest(repository, &piece.digest, &document).await?;
    }
    put_manifest(repository, reference, &target.top).await?;
    Ok(sent.into_iter().sum())
}

async fn put_manifest(
    repository: &Repository<'_>,
    reference: &str,
    document: &Document,
) -> Result<(), Failure> {
    let ask = (repository.request(Method::PUT, &format!("manifests/{reference}")))
        .with_header("content-type", &document.media_type)
        .with_body(Body::Bytes(document.bytes.clone()));
    accepted(repository, repository.send(ask).await?).map(drop)
}

/// Returns how many bytes the registry lacked.
async fn upload(repository: &Repository<'_>, blob: &ImageBlob) -> Result<u64, Failure> {
    let mut attempts = 0;
    loop {
        let probe = repository.request(Method::HEAD, &format!("blobs/{}", blob.digest));
        if repository.send(probe).await?.status == StatusCode::OK {
            return Ok(0);
        }
        let start = repository.request(Method::POST, "blobs/uploads/");
        let started = accepted(repository, repository.send(start).await?)?;
        let place = started
            .header("location")
            .and_then(|header| started.url.join(header).ok());
        let mut place =
            place.ok_or_else(|| Failure::new("the registry names no place for an upload"))?;
        place.query_pairs_mut().append_pair("digest", &blob.digest);
        let put = Request::new(Method::PUT, place)
            .with_header("content-type", "application/octet-stream")
            .with_body(Body::File(blob.path.clone()));
        attempts += 1;
        // An upload that was cut cannot be repeated at its old address.
        match accepted(repository, repository.send(put).await?) {
            Err(_) if attempts < UPLOADS_OF_A_BLOB => {}
            end => return end.map(|_| blob.size),
        }
    }
}

fn accepted(repository: &Repository<'_>, answer: Response) -> Result<Response, Failure> {
    let help = match answer.status {
        status if status.is_success() => return Ok(answer),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => CREDENTIALS_HELP,
        _ => "see the registry's log; some need the project or repository made first",
    };
    Err(repository.refusal(&answer).with_help(help))
}
