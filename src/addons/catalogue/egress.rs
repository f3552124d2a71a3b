//! The options that say how a controller reaches servers outside the cluster.

use crate::base::problem::Problem;
use crate::base::secret::Secret;
use crate::config::keys::{Key, Shape, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, addresses, values};

#[rustfmt::skip]
pub(crate) const fn ca_file(path: &'static str) -> Key {
    key(path, Shape::Text, "CAs to trust besides the public ones, in PEM.").example("ca.crt")
}

#[rustfmt::skip]
pub(crate) const fn proxy(path: &'static str) -> Key {
    key(path, Shape::Text, "The proxy for that scheme.").example("http://proxy.example.org:3128")
}

#[rustfmt::skip]
pub(crate) const fn no_proxy(path: &'static str) -> Key {
    key(path, Shape::Texts, "What is reached directly, besides the cluster's Services.").example("[.example.org]")
}

#[derive(Debug)]
pub(crate) struct Egress {
    pub cas: Option<String>,
    http: Option<String>,
    https: Option<String>,
    direct: Vec<String>,
}

impl Egress {
    pub(crate) fn read(reader: &Reader, section: &str) -> Self {
        let path = |name: &str| format!("{section}.{name}");
        let [http, https] = ["http_proxy", "https_proxy"].map(path);
        if [&http, &https].iter().all(|key| reader.node(key).is_none())
            && reader.node(&path("no_proxy")).is_some()
        {
            let problem = Problem::new("has no effect without a proxy");
            reader.refuse(
                &path("no_proxy"),
                problem.help("set `https_proxy`, or remove it"),
            );
        }
        let in_file = |text: &str| values::certificates(text, reader.folder());
        Self {
            cas: reader.value(&path("ca_file"), in_file),
            http: reader.value(&http, proxy_url),
            https: reader.value(&https, proxy_url),
            direct: reader.values(&path("no_proxy"), values::line),
        }
    }

    /// The proxy for HTTP, the one for HTTPS, and what bypasses them.
    pub(crate) fn proxies(&self, cluster: &Cluster) -> [Option<String>; 3] {
        let mut direct = self.direct.clone();
        direct.extend([
            addresses::service_cidrs(&cluster.network),
            ".svc".to_owned(),
            format!(".{}", cluster.network.dns_domain),
        ]);
        let has_proxy = self.http.is_some() || self.https.is_some();
        let direct = has_proxy.then(|| direct.join(","));
        [self.http.clone(), self.https.clone(), direct]
    }
}

fn proxy_url(text: &str) -> Result<String, Problem> {
    let url = reqwest::Url::parse(text)
        .ok()
        .filter(reqwest::Url::has_host);
    // The text is not shown, since it may hold a password.
    let url = url.ok_or_else(|| {
        Problem::new("expected a URL").help("write http://proxy.example.org:3128")
    })?;
    drop(url.password().map(Secret::new));
    Ok(text.to_owned())
}
