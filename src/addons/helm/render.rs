//! Helm's command line for a release, and what a dry run of it gives.

use serde_json::{Value, json};

use super::history::{self, MANAGED, Revision, SECRET_VALUES};
use super::mask::Mask;
use super::runner::Runner;
use super::values::Values;
use super::{crds, relocate};
use crate::addons::object::annotation;
use crate::addons::release_name::ReleaseName;
use crate::addons::{Context, offline};
use crate::artifacts::Bundle;
use crate::artifacts::chart::Package;
use crate::artifacts::release::rules;
use crate::base::event::Failure;
use crate::base::hash;
use crate::cluster::api::text;
use crate::config::Chart;
use crate::config::addon::Policy;
use crate::ssh::Output;

const ARCHIVE: &str = "chart.tgz";

/// All that helm is given.
pub(super) struct Inputs<'a> {
    pub context: &'a Context<'a>,
    pub release: &'a ReleaseName,
    pub chart: &'a Chart,
    pub policy: &'a Policy,
    pub package: Package,
    pub values: Values,
}

/// What the next revision would be.
pub(super) struct Rendering {
    pub revision: Revision,
    /// The objects of a second dry run, which tell what the chart makes at random.
    pub again: Vec<Value>,
    /// The chart as helm gets it.
    archive: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) struct DryRun {
    pub is_upgrade: bool,
    pub times: usize,
    /// Whether the chart's CRDs are yet to be written.
    pub brings_kinds: bool,
}

fn pack(package: std::io::Result<Package>) -> Result<Vec<u8>, Failure> {
    (package.and_then(|package| package.archive()))
        .map_err(|error| failure!("cannot pack the chart: {error}"))
}

/// Like a dry run's JSON, but with no chart and no values.
fn as_revision(objects: &[Value]) -> Value {
    let manifest = |of_hooks: bool| {
        let chosen = objects
            .iter()
            .filter(|body| annotation(body, "helm.sh/hook").is_some() == of_hooks);
        String::from_iter(chosen.map(|body| format!("---\n{body}\n")))
    };
    json!({"manifest": manifest(false), "hooks": [{"manifest": manifest(true)}]})
}

impl Inputs<'_> {
    /// The start of [`Self::description`], which values do not change.
    pub(crate) fn of_chart(&self) -> String {
        let chart = json!([self.package.digest(), self.context.registry]);
        format!("provision: chart {}", hash::revision(chart.to_string()))
    }

    /// Tells what a revision was made from. A rollback or an upgrade by hand writes another.
    pub(crate) fn description(&self) -> String {
        let values = json!([self.values.files, self.chart.set, self.chart.set_string]);
        format!(
            "{}, values {}",
            self.of_chart(),
            hash::revision(values.to_string())
        )
    }

    /// The objects of `crds/`, in the chart and its enabled subcharts.
    pub(crate) async fn crds(&self, runner: &Runner<'_>) -> Result<Vec<Value>, Failure> {
        match crds::without_templates(&self.package).transpose() {
            Some(stripped) => {
                self.template(runner, &pack(stripped)?, &["--include-crds"])
                    .await
            }
            None => Ok(Vec::new()),
        }
    }

    async fn helm(
        &self,
        runner: &Runner<'_>,
        words: &[&str],
        archive: &[u8],
        times: usize,
    ) -> Result<Output, Failure> {
        let mut arguments = Vec::from_iter(words.iter().map(|word| (*word).to_owned()));
        arguments.extend([self.release.name.clone(), format!("./{ARCHIVE}")]);
        let mut files = vec![(ARCHIVE.to_owned(), archive)];
        for (index, text) in self.values.files.iter().enumerate() {
            arguments.push(format!("--values=values-{index}.yaml"));
            files.push((format!("values-{index}.yaml"), text.as_bytes()));
        }
        arguments.extend(self.chart.set.iter().map(|pair| format!("--set={pair}")));
        arguments.extend(
            self.chart
                .set_string
                .iter()
                .map(|pair| format!("--set-string={pair}")),
        );
        arguments.extend(self.policy.adopt.then(|| "--take-ownership".to_owned()));
        // The plan and the repair of edits follow helm's own three-way merge, and a server-side
        // apply would stop at each field that someone has edited.
        if rules::helm_applies_on_the_server(&self.context.helm.version) {
            arguments.push("--server-side=false".to_owned());
        }
        runner.run(&arguments, &files, times).await
    }

    /// Without `--reset-values`, helm takes the last revision's when it is given none.
    fn verb(is_upgrade: bool) -> [&'static str; 2] {
        match is_upgrade {
            true => ["upgrade", "--reset-values"],
            false => ["install", "--replace"],
        }
    }

    pub(crate) async fn render(
        &self,
        runner: &Runner<'_>,
        how: DryRun,
    ) -> Result<Rendering, Failure> {
        let registry = self.context.registry;
        let moves = |rendering: &Rendering| {
            let hooks = rendering.revision.hooks()?;
            Ok::<_, Failure>(relocate::moves(
                rendering.revision.objects.iter().chain(&hooks),
                registry,
            ))
        };
        let plain = self
            .dry_run(runner, how, pack(Ok(self.package.clone()))?)
            .await?;
        let due = moves(&plain)?;
        if due.is_empty() {
            self.warn_of_pulls(&plain)?;
            return Ok(plain);
        }
        let archive = pack(relocate::apply(&self.package, &due))?;
        let moved = self.dry_run(runner, how, archive).await?;
        match moves(&moved)?.into_iter().next() {
            None => Ok(moved),
            Some((from, to)) => Err(failure!("cannot move the chart's image {from}")
                .with_help(format!("set it to {to} in the chart's values"))),
        }
    }

    /// Warns of images that nodes would pull although a bundle is used.
    fn warn_of_pulls(&self, rendering: &Rendering) -> Result<(), Failure> {
        let (supply, hooks) = (&self.context.helm, rendering.revision.hooks()?);
        let is_loaded = |bundle: &&Bundle| bundle.contents().is_some();
        let bundle = supply.bundled.map(|(bundle, _)| bundle).filter(is_loaded);
        let Some(bundle) = bundle.filter(|_| self.context.registry.is_none()) else {
            return Ok(());
        };
        let is_test = |hook: &&Value| annotation(hook, "helm.sh/hook") == Some("test");
        let hooks = hooks.iter().filter(|hook| !is_test(hook));
        for object in rendering.revision.objects.iter().chain(hooks) {
            for image in offline::lacking(object, bundle) {
                let release = self.release;
                (supply.step).warn(format!("the bundle lacks {image}, which {release} names"));
            }
            for image in offline::always_pulled(object) {
                supply
                    .step
                    .warn(offline::pull_warning(self.release, &image));
            }
        }
        Ok(())
    }

    async fn dry_run(
        &self,
        runner: &Runner<'_>,
        how: DryRun,
        archive: Vec<u8>,
    ) -> Result<Rendering, Failure> {
        let DryRun {
            is_upgrade,
            times,
            brings_kinds,
        } = how;
        self.context
            .progress(format!("rendering the chart of {}", self.release));
        let words = [
            Self::verb(is_upgrade),
            ["--dry-run=server", "--output=json"],
        ]
        .concat();
        let output = self.helm(runner, &words, &archive, times).await?;
        let lacks_kinds =
            String::from_utf8_lossy(&output.stderr).contains("ensure CRDs are installed first");
        let bodies = if lacks_kinds && brings_kinds {
            let flag = is_upgrade.then_some("--is-upgrade");
            vec![as_revision(
                &self.template(runner, &archive, flag.as_slice()).await?,
            )]
        } else {
            let stdout = self.checked(output, "render")?.stdout;
            let bodies: Result<_, _> = serde_json::Deserializer::from_slice(&stdout)
                .into_iter()
                .collect();
            bodies.map_err(|error| failure!("cannot read helm's dry run: {error}"))?
        };
        let mut revisions = bodies.into_iter().map(Revision::new);
        let first = revisions
            .next()
            .ok_or_else(|| Failure::new("helm's dry run printed nothing"))?;
        Ok(Rendering {
            revision: first?,
            again: revisions.next().transpose()?.unwrap_or_default().objects,
            archive,
        })
    }

    /// What helm renders without the API.
    async fn template(
        &self,
        runner: &Runner<'_>,
        archive: &[u8],
        flags: &[&str],
    ) -> Result<Vec<Value>, Failure> {
        let server = self.context.api.get("/version").await?.unwrap_or_default();
        let version = format!("--kube-version={}", text(&server, "/gitVersion"));
        let words = [&["template", version.as_str()], flags].concat();
        let output = self.helm(runner, &words, archive, 1).await?;
        history::documents(&self.checked(output, "render")?.text())
    }

    pub(crate) async fn make(
        &self,
        runner: &Runner<'_>,
        is_upgrade: bool,
        rendering: &Rendering,
    ) -> Result<(), Failure> {
        let [verb, flag] = Self::verb(is_upgrade);
        self.context
            .progress(format!("helm {verb} {}", self.release));
        let options = [
            format!("--description={}", self.description()),
            format!(
                "--labels={MANAGED}=true,{SECRET_VALUES}={}",
                !self.values.secrets.is_empty()
            ),
            format!("--timeout={}s", self.context.timeout.as_secs().max(1)),
        ];
        let mut words = vec![verb, flag, "--skip-crds"];
        words.extend(options.iter().map(String::as_str));
        words.extend((!is_upgrade).then_some("--create-namespace"));
        let output = self.helm(runner, &words, &rendering.archive, 1).await?;
        self.checked(output, verb).map(drop)
    }

    /// Standard output is left out of a failure, since it holds Secrets and the chart's notes.
    fn checked(&self, output: Output, verb: &str) -> Result<Output, Failure> {
        if output.success() {
            return Ok(output);
        }
        let stderr = Output {
            stdout: Vec::new(),
            ..output
        }
        .last_lines();
        let stderr = Mask::new(&self.values.secrets, &[], &Value::Null).text(&stderr);
        let mut failure = failure!("helm cannot {verb} the release {}", self.release);
        if stderr.contains("cannot be imported into the current release") {
            failure = failure.with_help("`adopt: true` on the addon takes such objects over");
        } else if stderr.contains("missing in charts/ directory") {
            failure = failure.with_help("run `helm dependency build` in the chart's folder");
        }
        Err(failure.with_output(stderr))
    }
}
