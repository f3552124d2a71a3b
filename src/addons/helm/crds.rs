//! A chart's `crds/`, which helm itself would create once and never update.

use std::collections::BTreeSet;
use std::io;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::compare::{Difference, Op, send_patch};
use super::merge::{declared, without_nulls};
use super::relocate::{DEEPEST_SUBCHART, is_packed_chart, within_chart};
use crate::addons::definition::{await_definition, is_served};
use crate::addons::managed_fields::managers;
use crate::addons::object::{OWNER, annotation, locate, put};
use crate::addons::release_name::ReleaseName;
use crate::addons::{Context, Id, diff, ownership};
use crate::artifacts::chart::Package;
use crate::base::event::{Change, Failure, Mode};
use crate::base::json::merge;
use crate::cluster::api::{items, text};

/// Names the release whose chart has last written the object.
const RELEASE: &str = "provision/release";

/// The chart with no template, from which helm prints just the `crds/` of the subcharts that the
/// values enable. `None` if none of them has any.
pub(super) fn without_templates(package: &Package) -> io::Result<Option<Package>> {
    let mut has_any = false;
    let stripped = strip(package, &mut has_any, 0)?;
    Ok(has_any.then_some(stripped))
}

fn strip(package: &Package, has_any: &mut bool, depth: usize) -> io::Result<Package> {
    let mut stripped = Package::default();
    for (path, content) in &package.0 {
        *has_any |= within_chart(path).starts_with("crds/");
        if is_packed_chart(path) && depth < DEEPEST_SUBCHART {
            let inner = strip(&Package::from_archive(&content[..])?, has_any, depth + 1)?;
            stripped.0.insert(path.clone(), inner.archive()?);
        } else if !within_chart(path).starts_with("templates/") {
            stripped.0.insert(path.clone(), content.clone());
        }
    }
    Ok(stripped)
}

/// One that is to be created or updated.
pub(super) struct Due {
    pub difference: Difference,
    path: String,
    body: Value,
}

pub(super) struct Crds<'a> {
    pub context: &'a Context<'a>,
    pub release: &'a ReleaseName,
    pub adopt: bool,
    /// The objects of the release's earlier revisions. `None` before its first install.
    pub installed: Option<&'a [&'a Value]>,
    /// When helm first installed the release.
    pub first_deployed: &'a str,
}

/// Helm marks nothing that it creates from `crds/`, but does so only as it first installs a release.
fn came_with_install(live: &Value, first_deployed: &str) -> bool {
    let times = [text(live, "/metadata/creationTimestamp"), first_deployed];
    let [Ok(created), Ok(deployed)] = times.map(str::parse::<Timestamp>) else {
        return false;
    };
    helm_has_set(live, "/f:spec")
        && created.duration_until(deployed).abs() <= SignedDuration::from_mins(3)
}

fn helm_has_set(live: &Value, fields: &str) -> bool {
    managers(live).any(|entry| {
        text(entry, "/manager") == "helm" && entry.pointer(&format!("/fieldsV1{fields}")).is_some()
    })
}

impl Crds<'_> {
    /// Reads and dry runs only.
    pub(super) async fn review(&self, objects: &[Value]) -> Result<Vec<Due>, Failure> {
        let (mut due, mut seen) = (Vec::new(), BTreeSet::new());
        // Of two subcharts that have the same one, helm takes the first.
        for object in objects.iter().filter(|object| seen.insert(Id::of(object))) {
            due.extend(self.review_one(object).await?);
        }
        Ok(due)
    }

    async fn review_one(&self, object: &Value) -> Result<Option<Due>, Failure> {
        let mut body = without_nulls(&declared(object));
        let (api, release) = (self.context.api, self.release);
        let located = locate(api, object, &release.namespace).await?;
        let (id, resource) = located.ok_or_else(|| {
            let (id, version) = (Id::of(&body), text(&body, "/apiVersion"));
            failure!("the chart's crds/ has {id} in {version}, which is not served")
        })?;
        let path = resource.path(&id.namespace, &id.name);
        let mark = json!({"metadata": {"annotations": {RELEASE: release.to_string()}}});
        let (change, op) = match api.get(&path).await? {
            None => {
                merge(&mut body, &mark);
                let (collection, body) = (resource.collection(&id.namespace), body.clone());
                (
                    Change::new(format!("create {id}")),
                    Op::Create { collection, body },
                )
            }
            Some(live) => {
                let Some((change, mut patch)) = self.update(&id, &path, &live, &body).await? else {
                    return Ok(None);
                };
                merge(&mut patch, &mark);
                let path = path.clone();
                (change, Op::Patch { path, patch })
            }
        };
        let difference = Difference { id, change, op };
        Ok(Some(Due {
            difference,
            path,
            body,
        }))
    }

    /// The change and its merge patch, if `live` differs and is the release's to change.
    async fn update(
        &self,
        id: &Id,
        path: &str,
        live: &Value,
        body: &Value,
    ) -> Result<Option<(Change, Value)>, Failure> {
        let mut patch = body.clone();
        ownership::yield_to_controllers(&mut patch, live, false);
        if body.pointer("/spec/conversion").is_none()
            && helm_has_set(live, "/f:spec/f:conversion/f:webhook")
        {
            put(&mut patch, "/spec", "conversion", Value::Null);
        }
        let before = diff::trimmed(live, false);
        let tried = send_patch(self.context.api, path, &patch, "&dryRun=All").await;
        let after = tried.map(|after| diff::trimmed(&after, false));
        if after.as_ref().is_ok_and(|after| *after == before) {
            return Ok(None);
        }
        if let Some(owner) = self.other_owner(live) {
            // Every change is planned first, so this is said once.
            if self.context.mode == Mode::Plan {
                let release = self.release;
                let warning =
                    format!("the chart of {release} has another {id}, which stays: {owner}");
                self.context.helm.step.warn(warning);
            }
            return Ok(None);
        }
        let after = after
            .map_err(|error| failure!("cannot update {id} from the chart's crds/: {error}"))?;
        self.refuse_stranding(id, body)?;
        let change = Change {
            diff: Some(diff::between(id, Some(before), after)),
            ..Change::new(format!("update {id}"))
        };
        Ok(Some((change, patch)))
    }

    fn other_owner(&self, live: &Value) -> Option<String> {
        if let Some(addon) = annotation(live, OWNER) {
            return Some(format!("it belongs to the addon {addon}"));
        }
        if let Some(other) = ownership::release_of(live).filter(|other| other != self.release) {
            return Some(format!("it belongs to the release {other}"));
        }
        let owner = match annotation(live, RELEASE) {
            _ if self.adopt => return None,
            Some(release) if release == self.release.to_string() => return None,
            Some(other) => format!("it came with the release {other}"),
            None if came_with_install(live, self.first_deployed) => return None,
            None => "someone else has made it".to_owned(),
        };
        Some(owner + ", and `adopt: true` would take it over")
    }

    /// Helm cannot upgrade a release whose last manifest has a version that is no longer served.
    fn refuse_stranding(&self, id: &Id, crd: &Value) -> Result<(), Failure> {
        let (group, kind) = (text(crd, "/spec/group"), text(crd, "/spec/names/kind"));
        for object in self.installed.unwrap_or_default() {
            let (of, version) = text(object, "/apiVersion")
                .split_once('/')
                .unwrap_or_default();
            let serves = |entry: &Value| text(entry, "/name") == version && is_served(entry);
            if (of, text(object, "/kind")) == (group, kind)
                && !items(crd, "/spec/versions").iter().any(serves)
            {
                let failure = failure!(
                    "the chart's {id} no longer serves {version}, which the release still uses"
                );
                return Err(
                    failure.with_help("go by way of a version of the chart that serves both")
                );
            }
        }
        Ok(())
    }

    /// Ends once their kinds are served.
    pub(super) async fn write(&self, due: &[Due]) -> Result<(), Failure> {
        let context = self.context;
        for one in due {
            one.difference.make(context).await?;
        }
        for Due {
            difference,
            path,
            body,
        } in due
        {
            if difference.id.is("CustomResourceDefinition") {
                let served = await_definition(context.api, path, body, context.timeout).await;
                served.map_err(|why| failure!("{} is not served: {why}", difference.id))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unmarked_crd_is_the_releases_only_if_helm_made_it_at_the_install() {
        let noon = "2026-05-01T14:00:00.123456789+02:00";
        for (manager, created, deployed, expected) in [
            ("helm", "2026-05-01T11:59:30Z", noon, true),
            ("helm", "2026-04-01T12:00:00Z", noon, false),
            ("helm", "2026-05-01T13:00:00Z", noon, false),
            ("kubectl", "2026-05-01T11:59:30Z", noon, false),
            ("helm", "2026-05-01T11:59:30Z", "", false),
        ] {
            let fields = json!([{"manager": manager, "fieldsV1": {"f:spec": {}}}]);
            let live = json!({"metadata": {"creationTimestamp": created, "managedFields": fields}});
            assert_eq!(came_with_install(&live, deployed), expected, "{live}");
        }
    }
}
