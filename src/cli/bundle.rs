//! `bundle create`, `list` and `push`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueHint};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::flags::Source;
use super::report::{Format, Report, Stream, clean, counted};
use super::session::Session;
use super::{Error, Exit, prompt};
use crate::addons::catalogue::SCHEMA;
use crate::artifacts::download::registry::Name;
use crate::artifacts::download::{Credentials, Registry, Settings};
use crate::artifacts::release::Arch;
use crate::artifacts::{self, archive};
use crate::base::event::Failure;
use crate::base::problem::Problem;
use crate::base::secret::Secret;
use crate::base::{vault, yaml};
use crate::commands::bundle::create::{BundleSpec, Request, Start};
use crate::commands::bundle::{Callbacks, list, push};
use crate::config::{self, Cluster};
use crate::steps::project::bundle::open_verified;

#[derive(Debug, Subcommand)]
#[command(after_help = "\
Examples:
  provision bundle create cluster.yaml --out bundle.tar
  provision bundle list bundle.tar
  provision bundle push bundle.tar --to registry.example.org/k8s")]
pub(crate) enum Bundle {
    /// Gather every file, image and chart that the cluster needs
    Create(Create),
    /// Verify a bundle, and show its contents and the hosts' packages
    List(List),
    /// Load a registry with a bundle's images
    Push(Push),
}

#[derive(Debug, Args)]
#[command(after_help = "\
The source is artifacts.bundle if that exists and is not --out, else upstream.

Examples:
  provision bundle create --out bundle
  provision bundle create --out bundle.tar --arch amd64 --arch arm64
  provision bundle create --out bundle.tar.gz --from 1.32.9 --image redis:8")]
pub(crate) struct Create {
    #[command(flatten)]
    cluster: Source,
    /// A folder, or a file that ends in .tar or .tar.gz
    #[arg(short, long, value_name = "PATH")]
    out: PathBuf,
    /// amd64 or arm64; repeatable [default: amd64, or the source's]
    #[arg(long, value_parser = arch, value_delimiter = ',')]
    arch: Vec<Arch>,
    /// Add the releases for an upgrade from this version
    #[arg(long, value_name = "VERSION")]
    from: Option<Start>,
    /// Add this image, for every node; repeatable
    #[arg(long, value_name = "NAME", value_parser = image)]
    image: Vec<Name>,
    /// Leave out the addons' images that match; repeatable
    #[arg(long, value_name = "PATTERN")]
    skip_image: Vec<glob::Pattern>,
    /// Copy from this bundle, or from `upstream`
    #[arg(long, value_name = "BUNDLE")]
    source: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(after_help = "\
FILE is a bundle, or a cluster.yaml that names one.

Examples:
  provision bundle list bundle.tar
  provision bundle list cluster.yaml --output json")]
pub(crate) struct List {
    #[command(flatten)]
    source: Source,
}

#[derive(Debug, Args)]
#[command(after_help = "\
FILE is a bundle, or a cluster.yaml that names one. The credentials and CAs
of a cluster.yaml are used, and its artifacts.image_registry without --to.

Examples:
  provision bundle push cluster.yaml
  provision bundle push bundle.tar --to reg.example.org/k8s --username ops")]
pub(crate) struct Push {
    #[command(flatten)]
    source: Source,
    /// HOST[:PORT][/PATH]; with http:// before it, no TLS
    #[arg(long, value_name = "REGISTRY")]
    to: Option<String>,
    /// Log in as this user; the password is asked for, or read from stdin
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// Read the registry's password from this file or executable
    #[arg(long, value_name = "PATH", requires = "username")]
    password_file: Option<PathBuf>,
    /// Also trust the CAs in this PEM file
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    ca_file: Option<PathBuf>,
}

fn arch(text: &str) -> Result<Arch, &'static str> {
    Arch::from_uname(text).ok_or("write amd64 or arm64")
}

fn image(text: &str) -> Result<Name, String> {
    Name::parse(text).map_err(|failure| failure.to_string())
}

impl Bundle {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        match self {
            Self::Create(command) => Box::pin(command.run(session)).await?,
            Self::List(command) => command.run(session)?,
            Self::Push(command) => Box::pin(command.run(session)).await?,
        }
        session.report(session.settings()).finish(None);
        Ok(Exit::Done)
    }
}

fn cluster(session: &mut Session, source: &Source) -> Result<Cluster, Error> {
    let overrides = session.overrides(&source.hosts, None, source.file.parent())?;
    let cluster = config::load(&SCHEMA, &source.file, &overrides)?;
    session.warn(&cluster.warnings);
    Ok(cluster)
}

/// The bundle that FILE is or names, verified.
fn open_bundle(
    session: &mut Session,
    source: &Source,
) -> Result<(artifacts::Bundle, Option<Cluster>), Error> {
    if source.file.is_dir() || archive::is_archive(&source.file) {
        return Ok((open_verified(&source.file, &Settings::default())?, None));
    }
    let cluster = cluster(session, source)?;
    let path = cluster.artifacts.bundle.as_ref().ok_or_else(|| {
        let at = cluster.location("artifacts.bundle");
        Problem::at(&at, "the file names no bundle")
            .help("set artifacts.bundle, or name the bundle in place of this file")
    })?;
    let bundle = open_verified(path, &cluster.artifacts.downloads)?;
    Ok((bundle, Some(cluster)))
}

/// Notes go to standard error, and on a terminal a last line shows the progress.
async fn with_progress<T>(
    session: &Session,
    work: impl AsyncFnOnce(Callbacks<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (is_text, settings) = (session.global.output == Format::Text, session.settings());
    let line = if is_text {
        ProgressBar::new_spinner()
    } else {
        ProgressBar::hidden()
    };
    line.set_style(ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| line.style()));
    let note = |text: String| {
        if is_text {
            let _ = line.suspend(|| Stream::Err.write(&(clean(&text) + "\n")));
        }
    };
    let ui = Callbacks {
        note: &note,
        progress: &|text| line.set_message(clean(&text)),
        warn: &|warning| line.suspend(|| Report::new(settings.clone()).warnings(&[warning])),
    };
    let result = work(ui).await;
    line.finish_and_clear();
    result
}

impl Create {
    async fn run(&self, session: &mut Session) -> Result<(), Error> {
        let request = Request {
            out: self.out.clone(),
            source: self.source.clone(),
            archs: self.arch.clone(),
            from: self.from.clone(),
            images: self.image.clone(),
            skipped: self.skip_image.clone(),
        };
        let spec = BundleSpec::new(cluster(session, &self.cluster)?, request)?;
        let created = with_progress(session, async |ui| spec.create(ui).await).await?;
        let releases = Vec::from_iter(created.releases.iter().map(ToString::to_string));
        let archs = Vec::from_iter(created.archs.iter().map(ToString::to_string));
        let text = format!(
            "{} holds Kubernetes {} for {}, with {} and {}: {}",
            self.out.display(),
            releases.join(", "),
            archs.join(" and "),
            counted(created.images, "image"),
            counted(created.downloads, "download"),
            list::size(created.bytes)
        );
        let fields = json!({
            "path": self.out.to_string_lossy(), "releases": releases, "archs": archs,
            "images": created.images, "downloads": created.downloads, "size": created.bytes,
        });
        session.print("bundle-created", &text, fields)
    }
}

impl List {
    fn run(&self, session: &mut Session) -> Result<(), Error> {
        let (bundle, cluster) = open_bundle(session, &self.source)?;
        let (text, fields) = list::describe(&bundle, cluster.as_ref())?;
        session.print("bundle", &text, fields)
    }
}

impl Push {
    async fn run(&self, session: &mut Session) -> Result<(), Error> {
        let (bundle, cluster) = open_bundle(session, &self.source)?;
        let configured = cluster.as_ref().and_then(|c| c.image_registry.as_ref());
        let to = self.to.as_ref().or(configured).ok_or_else(|| {
            Problem::new("there is no registry to push to")
                .help("give --to, or set artifacts.image_registry")
        })?;
        if to.contains('@') {
            let refusal = Problem::new("the registry's address cannot hold credentials");
            return Err(refusal.help("use --username and --password-file").into());
        }
        let bare = ["https://", "http://", "oci://"]
            .iter()
            .find_map(|scheme| to.strip_prefix(scheme));
        let registry = config::image_registry(bare.unwrap_or(to))?;
        let loads = push::loads(&bundle, &registry)?;
        let known = cluster.as_ref().map(|c| c.artifacts.downloads.clone());
        let plain_http = to.starts_with("http://");
        let settings = self.settings(known.unwrap_or_default(), &registry, plain_http)?;
        let pushed = with_progress(session, async |ui| {
            push::push(&bundle, &loads, settings, ui).await
        })
        .await?;
        let text = format!(
            "{registry} has all {}; {} pushed, {}",
            counted(pushed.len(), "image"),
            pushed.iter().filter(|image| image.changed).count(),
            list::size(pushed.iter().map(|image| image.bytes).sum())
        );
        session.print(
            "bundle-pushed",
            &text,
            json!({"registry": registry, "images": pushed}),
        )
    }

    /// The file's, with the flags over them.
    fn settings(
        &self,
        mut settings: Settings,
        registry: &str,
        plain_http: bool,
    ) -> Result<Settings, Problem> {
        let host = registry.split('/').next().unwrap_or_default().to_owned();
        if let Some(file) = &self.ca_file {
            let pem = yaml::read_text(file)?;
            if !pem.contains("-----BEGIN CERTIFICATE-----") {
                return Err(problem!("{} holds no certificate in PEM", file.display()));
            }
            settings.cas = Some(format!("{pem}\n{}", settings.cas.unwrap_or_default()));
        }
        if let Some(username) = self.username.clone() {
            let password = match &self.password_file {
                Some(file) => {
                    String::from_utf8_lossy(&vault::read_password(file, None)?).into_owned()
                }
                None => prompt::password("registry's password", "--username")?,
            };
            settings.logins = vec![Credentials {
                url: format!("oci://{host}"),
                username,
                password: Ok(Secret::new(password)),
            }];
        }
        if plain_http {
            settings.registries.insert(
                0,
                Registry {
                    host,
                    ca: None,
                    plain_http,
                },
            );
        }
        Ok(settings)
    }
}
