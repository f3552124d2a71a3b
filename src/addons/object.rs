//! One object of an addon: its identity, where it was written, and what of it is sent.

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::hash;
use crate::base::problem::{Location, Problem};
use crate::base::yaml::Node;
use crate::cluster::api::{Api, Error, Resource, text};
use crate::config::addon::{BUILT_IN, Protected};

/// The hash of what was applied last. It shows that a field has been dropped from the manifest.
pub(crate) const REVISION: &str = "provision/revision";
/// The addon that an object belongs to. Those of the built-in addons have only [`REVISION`].
pub(crate) const OWNER: &str = "provision/addon";
/// Names the fields to send though they are the server's.
const SEND: &str = "provision/send";
pub(crate) const REPLACE: &str = "provision/replace";
/// Allows taking this one object over.
pub(crate) const ADOPT: &str = "provision/adopt";
pub(crate) const KEEP: &str = "provision/keep";

const SERVERS_METADATA: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
    "managedFields",
];
/// What an export from a cluster carries along, and others keep up to date.
pub(crate) const BOOKKEEPING: [&str; 3] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];
const CORE_GROUPS: &str = "apps batch policy autoscaling admissionregistration.k8s.io \
    apiextensions.k8s.io apiregistration.k8s.io certificates.k8s.io coordination.k8s.io \
    discovery.k8s.io flowcontrol.apiserver.k8s.io networking.k8s.io node.k8s.io \
    rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io";
/// For judging without a cluster. With one, discovery has the last word.
const CLUSTER_WIDE: &str = "Namespace Node PersistentVolume ClusterRole ClusterRoleBinding \
    CustomResourceDefinition APIService StorageClass CSIDriver PriorityClass RuntimeClass \
    IngressClass MutatingWebhookConfiguration ValidatingWebhookConfiguration FlowSchema \
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding PriorityLevelConfiguration";

/// What stays the same when an object moves to another API version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Id {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Id {
    pub(crate) fn of(body: &Value) -> Self {
        let (group, _) = text(body, "/apiVersion")
            .split_once('/')
            .unwrap_or_default();
        Self {
            group: group.to_owned(),
            kind: text(body, "/kind").to_owned(),
            namespace: text(body, "/metadata/namespace").to_owned(),
            name: text(body, "/metadata/name").to_owned(),
        }
    }

    /// As [`Self::of`], for an object that is in `home` if it names no namespace.
    pub(crate) fn within(body: &Value, home: &str) -> Self {
        let mut id = Self::of(body);
        if id.is_cluster_wide() {
            id.namespace.clear();
        } else if id.namespace.is_empty() {
            id.namespace = home.to_owned();
        }
        id
    }

    /// The kind, if it is one of Kubernetes' own.
    pub(crate) fn core_kind(&self) -> Option<&str> {
        let mut groups = CORE_GROUPS.split(' ');
        (self.group.is_empty() || groups.any(|group| group == self.group)).then_some(&self.kind)
    }

    pub(crate) fn is(&self, kind: &str) -> bool {
        self.core_kind() == Some(kind)
    }

    pub(crate) fn is_cluster_wide(&self) -> bool {
        CLUSTER_WIDE.split(' ').any(|kind| self.is(kind))
    }

    pub(crate) fn protected(&self) -> Option<Protected> {
        match self.core_kind()? {
            "CustomResourceDefinition" => Some(Protected::Crds),
            "Namespace" => Some(Protected::Namespaces),
            "PersistentVolume" | "PersistentVolumeClaim" => Some(Protected::Volumes),
            _ => None,
        }
    }
}

/// Such as `Deployment kube-system/coredns`.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub body: Value,
    pub origin: Location,
    /// The document as it was written, for the line of a field.
    pub source: Option<Arc<Node>>,
    pub patched_at: Vec<Location>,
    /// The addon's namespace, which no manifest declares: any that exists will do.
    pub is_implied: bool,
}

/// The true identity of an object of a chart in the namespace `home`, and its kind if that is served.
pub(crate) async fn locate(
    api: &Api,
    body: &Value,
    home: &str,
) -> Result<Option<(Id, Resource)>, Error> {
    let mut id = Id::within(body, home);
    let resource = api.resource(text(body, "/apiVersion"), &id.kind).await?;
    if resource.as_ref().is_some_and(|kind| !kind.is_namespaced) {
        id.namespace.clear();
    }
    Ok(resource.map(|resource| (id, resource)))
}

pub(crate) fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object.pointer("/metadata/annotations")?.get(name)?.as_str()
}

/// Whether an annotation that is a switch is on.
pub(crate) fn asks(object: &Value, name: &str) -> bool {
    annotation(object, name) == Some("true")
}

/// Removes a field from the map at a JSON pointer.
pub(crate) fn take(object: &mut Value, parent: &str, field: &str) -> Option<Value> {
    let fields = object.pointer_mut(parent)?.as_object_mut()?;
    fields.shift_remove(field)
}

/// Sets a field in the map at a JSON pointer, if there is such a map.
pub(crate) fn put(object: &mut Value, parent: &str, field: &str, value: impl Into<Value>) {
    if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        fields.insert(field.to_owned(), value.into());
    }
}

impl Object {
    pub(crate) fn new(body: Value, origin: Location) -> Self {
        Self {
            body,
            origin,
            source: None,
            patched_at: Vec::new(),
            is_implied: false,
        }
    }

    pub(crate) fn id(&self) -> Id {
        Id::of(&self.body)
    }

    pub(crate) fn api_version(&self) -> &str {
        text(&self.body, "/apiVersion")
    }

    pub(super) fn problem(&self, cause: &str) -> Problem {
        problem!(&self.origin, "{}: {cause}", self.id())
    }

    /// Refuses what could not even be addressed.
    pub(super) fn check(&self) -> Result<(), Problem> {
        let refuse = |cause: String, help| Err(Problem::at(&self.origin, cause).help(help));
        for field in ["apiVersion", "kind", "metadata.name"] {
            if text(&self.body, &format!("/{}", field.replace('.', "/"))).is_empty() {
                return refuse(
                    format!("this document has no `{field}` that is text"),
                    "every object needs `apiVersion`, `kind` and `metadata.name`",
                );
            }
        }
        let name = text(&self.body, "/metadata/name");
        if name.contains(['/', '%']) || matches!(name, "." | "..") {
            return Err(self.problem("this cannot be an object's name"));
        }
        let is_wrong = |field, fits: fn(&Value) -> bool| {
            (self.body.pointer(field)).is_some_and(|value| !value.is_null() && !fits(value))
        };
        if is_wrong("/metadata/namespace", Value::is_string) {
            return Err(self.problem("its namespace is not text").help("quote it"));
        }
        if is_wrong("/metadata/annotations", Value::is_object) {
            return Err(self.problem("its annotations are not a map"));
        }
        Ok(())
    }

    /// Drops what is the server's, and writes a Secret as the server stores it.
    pub(super) fn tidy(&mut self) -> Result<(), Problem> {
        let asked = annotation(&self.body, SEND).unwrap_or_default().to_owned();
        let asked = Vec::from_iter(asked.split([',', ' ']).filter(|word| !word.is_empty()));
        let can_be_sent = |word: &str| {
            word == "status" || (SERVERS_METADATA.contains(&word) && word != "managedFields")
        };
        if let Some(word) = asked.iter().find(|word| !can_be_sent(word)) {
            return Err((self.problem(&format!("{SEND} names `{word}`")))
                .help("name `status`, or metadata such as `resourceVersion`"));
        }
        let metadata = SERVERS_METADATA.map(|field| ("/metadata", field));
        let annotations = BOOKKEEPING.iter().chain(&[REVISION, OWNER]);
        let annotations = annotations.map(|name| ("/metadata/annotations", *name));
        for (parent, field) in annotations.chain(metadata).chain([("", "status")]) {
            if !asked.contains(&field) {
                take(&mut self.body, parent, field);
            }
        }
        match self.id().is("Secret") {
            true => self.encode_secret(),
            false => Ok(()),
        }
    }

    /// The server turns `stringData` into `data`, and would then never drop one of its keys.
    fn encode_secret(&mut self) -> Result<(), Problem> {
        let mut data = serde_json::Map::new();
        for field in ["data", "stringData"] {
            let entries = match take(&mut self.body, "", field) {
                Some(Value::Object(entries)) => entries,
                None | Some(Value::Null) => continue,
                Some(_) => return Err(self.problem(&format!("`{field}` is not a map"))),
            };
            for (key, value) in entries {
                let fault = |cause| self.problem(&format!("`{field}.{key}` {cause}"));
                let encoded = match value {
                    Value::Null => String::new(),
                    Value::String(plain) if field == "stringData" => BASE64_STANDARD.encode(plain),
                    Value::String(wrapped) => wrapped.replace(['\n', '\r'], ""),
                    _ => return Err(fault("is not text").help("quote it")),
                };
                if BASE64_STANDARD.decode(&encoded).is_err() {
                    return Err(fault("is not base64").help("plain text belongs in `stringData`"));
                }
                data.insert(key, encoded.into());
            }
        }
        if !data.is_empty() {
            put(&mut self.body, "", "data", data);
        }
        Ok(())
    }

    /// Marks it as the addon's. Nothing but its namespace may change after this.
    pub(super) fn stamp(&mut self, addon: &str) {
        let revision = hash::revision(self.body.to_string());
        if !(self.body.pointer("/metadata/annotations")).is_some_and(Value::is_object) {
            put(&mut self.body, "/metadata", "annotations", json!({}));
        }
        put(&mut self.body, "/metadata/annotations", REVISION, revision);
        if !BUILT_IN.contains(&addon) {
            put(&mut self.body, "/metadata/annotations", OWNER, addon);
        }
    }

    /// The line of the field that a message of the server's names, or else the object's.
    pub(crate) fn line_of(&self, message: &str) -> Location {
        let paths = message
            .split(' ')
            .map(|word| word.trim_end_matches([':', ',']));
        let found = paths.filter_map(|path| follow(self.source.as_deref()?, path));
        let deepest = found.max_by_key(|(depth, _)| *depth);
        deepest.map_or(&self.origin, |(_, at)| at).clone()
    }
}

/// How far a path such as `.spec.containers[name="a"].ports[0]` leads, and where.
fn follow<'a>(mut node: &'a Node, path: &str) -> Option<(usize, &'a Location)> {
    let (mut rest, mut reached) = (path.trim_start_matches(['[', '"']), None);
    for depth in 1.. {
        let next =
            if let Some((choice, after)) = rest.strip_prefix('[').and_then(|r| r.split_once(']')) {
                rest = after;
                let first = choice.split(',').next().unwrap_or_default();
                let items = node.as_seq().unwrap_or_default();
                let item = match first.split_once('=') {
                    Some((key, value)) => items.iter().find(|item| {
                        item.get(key).and_then(Node::as_text) == Some(value.trim_matches('"'))
                    }),
                    None => first.parse().ok().and_then(|index: usize| items.get(index)),
                };
                item.map(|item| (&item.location, item))
            } else {
                let from = rest.trim_start_matches('.');
                let end = from.find(['.', '[', '"']).unwrap_or(from.len());
                let (field, after) = from.split_at_checked(end)?;
                rest = after;
                let entry = node
                    .entries()
                    .find(|(name, ..)| *name == field && !field.is_empty());
                entry.map(|(_, at, value)| (at, value))
            };
        let Some((at, value)) = next else { break };
        (node, reached) = (value, Some((depth, at)));
    }
    reached.filter(|_| path.contains('.'))
}

pub(crate) fn is_permanent(namespace: &str) -> bool {
    ["default", "kube-system", "kube-public", "kube-node-lease"].contains(&namespace)
}
