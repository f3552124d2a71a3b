//! Who owns an object, and who manages each of its fields.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::managed_fields::managers;
use super::object::{OWNER, REVISION, annotation, take};
use super::record::Entry;
use super::release_name::ReleaseName;
use super::{Id, Object, Rendered};
use crate::base::problem::{Location, Problems};
use crate::cluster::api::{MANAGER, items, text};
use crate::config::addon::BUILT_IN;

/// What all addons of `cluster.yaml` ask for. An object may pass between addons only when the first
/// no longer does, and none that is asked for is pruned.
#[derive(Debug, Default)]
pub struct Claims {
    /// By the identity without its namespace, since only discovery tells whether a kind has one.
    objects: BTreeMap<Id, Vec<Claim>>,
    namespaces: BTreeSet<String>,
    releases: Vec<ReleaseName>,
    /// Addons that could not be rendered keep all that they have.
    unread: BTreeSet<String>,
}

#[derive(Debug)]
struct Claim {
    namespace: String,
    addon: String,
    origin: Location,
}

fn anywhere(id: &Id) -> Id {
    let namespace = String::new();
    Id {
        namespace,
        ..id.clone()
    }
}

impl Claims {
    /// Fails for each object that is asked for twice.
    pub fn add(&mut self, rendered: &Rendered) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for object in rendered.objects().filter(|object| !object.is_implied) {
            let id = object.id();
            if let Some(Claim { addon, origin, .. }) = self.claim(&id) {
                let cause = format!("it is also declared at {origin}, in the addon {addon}");
                problems.push(
                    object
                        .problem(&cause)
                        .help("an object has one owner: keep one of the two"),
                );
            }
            self.namespaces.insert(id.namespace.clone());
            self.objects.entry(anywhere(&id)).or_default().push(Claim {
                namespace: id.namespace,
                addon: rendered.addon.name.clone(),
                origin: object.origin.clone(),
            });
        }
        let releases = rendered.releases();
        self.namespaces
            .extend(releases.iter().map(|release| release.namespace.clone()));
        for release in releases.iter().filter(|r| self.releases.contains(r)) {
            let cause = format!("two addons make the release {release}");
            let problem = rendered.addon.problem(cause);
            problems.push(problem.help("give one of them another `release`"));
        }
        self.releases.extend(releases);
        problems.or(())
    }

    pub(crate) fn add_unread(&mut self, addon: &str) {
        self.unread.insert(addon.to_owned());
    }

    fn claim(&self, id: &Id) -> Option<&Claim> {
        let mut claims = self.objects.get(&anywhere(id))?.iter();
        claims.find(|claim| id.namespace.is_empty() || claim.namespace == id.namespace)
    }

    pub(super) fn has(&self, id: &Id) -> bool {
        self.claim(id).is_some() || (id.is("Namespace") && self.namespaces.contains(&id.name))
    }

    pub(super) fn has_release(&self, release: &ReleaseName) -> bool {
        self.releases.contains(release)
    }

    pub(super) fn is_still_wanted_by(&self, addon: &str, id: &Id) -> bool {
        let claims = self.objects.get(&anywhere(id)).into_iter().flatten();
        let mut matching = claims.filter(|claim| claim.addon == addon);
        self.unread.contains(addon)
            || matching.any(|claim| id.namespace.is_empty() || claim.namespace == id.namespace)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Owner<'a> {
    Ours,
    Addon(&'a str),
    BuiltIn,
    Other,
}

/// `kubectl replace` drops the annotations but keeps the uid, and the object stays ours.
pub(super) fn owner<'a>(addon: &str, live: &'a Value, entry: Option<&Entry>) -> Owner<'a> {
    let uid = entry.and_then(|entry| entry.uid.as_deref());
    match annotation(live, OWNER) {
        Some(name) if name == addon => Owner::Ours,
        Some(name) => Owner::Addon(name),
        None if uid == Some(text(live, "/metadata/uid")) => Owner::Ours,
        None if annotation(live, REVISION).is_none() => Owner::Other,
        None if BUILT_IN.contains(&addon) => Owner::Ours,
        None => Owner::BuiltIn,
    }
}

/// The Helm release that has marked the object as its own.
pub(super) fn release_of(live: &Value) -> Option<ReleaseName> {
    Some(ReleaseName {
        namespace: annotation(live, "meta.helm.sh/release-namespace")?.to_owned(),
        name: annotation(live, "meta.helm.sh/release-name")?.to_owned(),
    })
}

/// Whether an autoscaler among `objects` targets `id`.
pub(super) fn is_autoscaled(id: &Id, objects: &[Object]) -> bool {
    objects.iter().any(|object| {
        let [namespace, kind, name] = [
            "/metadata/namespace",
            "/spec/scaleTargetRef/kind",
            "/spec/scaleTargetRef/name",
        ]
        .map(|pointer| text(&object.body, pointer));
        name == id.name && kind == id.kind && namespace == id.namespace
    })
}

/// Leaves out of `body` what a controller has set in `live`, though the manifest declares it too.
/// An edit with kubectl is drift, and is taken back.
pub(super) fn yield_to_controllers(body: &mut Value, live: &Value, is_autoscaled: bool) {
    let others = Vec::from_iter(managers(live).filter(|entry| text(entry, "/manager") != MANAGER));
    let is_person = |entry: &Value| text(entry, "/manager").starts_with("kubectl");
    let scales = |entry: &&Value| {
        let name = text(entry, "/manager").to_lowercase();
        let is_scaler = text(entry, "/subresource") == "scale"
            || ["autoscal", "hpa", "kube-controller-manager"]
                .iter()
                .any(|word| name.contains(word));
        entry.pointer("/fieldsV1/f:spec/f:replicas").is_some()
            && (is_autoscaled || (is_scaler && !is_person(entry)))
    };
    if others.iter().any(scales) {
        take(body, "/spec", "replicas");
    }
    if body.get("aggregationRule").is_some_and(Value::is_object) {
        take(body, "", "rules");
    }
    let hooks = items(body, "/webhooks")
        .iter()
        .enumerate()
        .map(|(index, hook)| {
            let key = json!({"name": hook.get("name")});
            (
                format!("/webhooks/{index}/clientConfig"),
                format!("/f:webhooks/k:{key}/f:clientConfig"),
            )
        });
    let fixed = ["/spec", "/spec/conversion/webhook/clientConfig"]
        .map(|parent| (parent.to_owned(), parent.replace('/', "/f:")));
    for (parent, managed) in Vec::from_iter(hooks.chain(fixed)) {
        // `Cg==` is the line end that stands in for a bundle in many manifests.
        let is_placeholder = matches!(text(body, &format!("{parent}/caBundle")), "" | "Cg==");
        let is_injected = others.iter().any(|entry| {
            entry
                .pointer(&format!("/fieldsV1{managed}/f:caBundle"))
                .is_some()
                && (is_placeholder || !is_person(entry))
        });
        if is_injected {
            take(body, &parent, "caBundle");
        }
    }
}

/// `body` as a merge patch that also removes the fields which we manage and no longer declare.
pub(super) fn as_merge_patch(body: &Value, managed: Option<&Value>) -> Value {
    let mut patch = body.clone();
    let fields = managed.and_then(Value::as_object).into_iter().flatten();
    for (key, below) in fields {
        if let Some((name, declared)) = key.strip_prefix("f:").zip(patch.as_object_mut()) {
            let value = declared
                .get(name)
                .map(|value| as_merge_patch(value, Some(below)));
            declared.insert(name.to_owned(), value.unwrap_or_default());
        }
    }
    patch
}
