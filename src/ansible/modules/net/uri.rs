//! `uri`: one HTTP request.

use std::time::Instant;

use serde_json::{Value, json};

use super::http::{Request, Response, shown, with_request};
use crate::ansible::modules::command::{self, CREATES, REMOVES};
use crate::ansible::modules::param::{choice, flag, list, path, text};
use crate::ansible::modules::write::{self, Content};
use crate::ansible::modules::{
    ActionContext, ActionError, Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type,
    copy,
};
use crate::ansible::template::{Vars, text_of};
use crate::base::event::Failure;
use crate::sh;

const REDIRECTS: &[&str] = &[
    "all", "safe", "none", "urllib2", "yes", "no", "true", "false", "True", "False",
];

pub(crate) const URI: Module = Module {
    names: &["uri"],
    kind: ModuleKind::ReadOnly,
    params: with_request![
        text(&["method"]),
        Param::optional(&["body"], Type::Any),
        choice(&["body_format"], &["raw", "json", "form-urlencoded"]),
        Param::optional(&["src"], Type::Source),
        flag(&["remote_src"]),
        list(&["status_code"]),
        flag(&["return_content"]),
        choice(&["follow_redirects"], REDIRECTS),
        path(&["dest"]),
        path(&["ca_path"]),
        text(&["url_username", "user"]),
        CREATES,
        REMOVES,
    ],
    one_of: &[],
    probe: command::probe,
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    args.either("body", "src")?;
    let mut decision = Decision::default();
    match command::ruled_out(args, host, &mut decision)? {
        Some(reason) => decision.returns("stdout", format!("skipped, since {reason}")),
        None => {
            decision =
                Decision::deferred(format!("ask {}", shown(args.required("url")?)), args, send)
        }
    }
    decision.skips_check = true;
    Ok(decision)
}

/// A map or a list of pairs, in which a value may be a list.
fn form(body: &Value) -> Option<String> {
    let pair = |pair: &Value| Some((text_of(pair.get(0)?), pair.get(1)?.clone()));
    let pairs: Vec<(String, Value)> = match body {
        Value::Object(map) => map.clone().into_iter().collect(),
        other => other.as_array()?.iter().map(pair).collect::<Option<_>>()?,
    };
    let mut url = reqwest::Url::parse("http://form").ok()?;
    for (name, value) in &pairs {
        for value in value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
        {
            url.query_pairs_mut().append_pair(name, &text_of(value));
        }
    }
    Some(url.query().unwrap_or_default().to_owned())
}

async fn request(args: &Args, ctx: &ActionContext) -> Result<Request, ActionError> {
    let mut request = Request::new(args.required("url")?, 30, args)?;
    let method = args.text("method").unwrap_or("GET").to_uppercase();
    request.method = method
        .parse()
        .map_err(|_| format!("`{method}` is not an HTTP method"))?;
    let (body, format) = (
        args.values.get("body").unwrap_or(&Value::Null),
        args.text("body_format"),
    );
    request.body = match args.given("src") {
        Some(path) if args.is("remote_src") => {
            ctx.run(sh!("cat -- {}", path))
                .await?
                .checked("reading `src`")?
                .stdout
        }
        Some(name) => copy::read(&args.find_source("files", name)?, args)?,
        None if format == Some("form-urlencoded") => {
            form(body).unwrap_or_else(|| text_of(body)).into()
        }
        None => text_of(body).into(),
    };
    let is_json = format == Some("json");
    if !request.headers.contains_key("content-type") && (is_json || !request.body.is_empty()) {
        request.set(
            "content-type",
            if is_json {
                "application/json"
            } else {
                "application/x-www-form-urlencoded"
            },
        )?;
    }
    Ok(request)
}

fn headers(response: &Response) -> Vars {
    let all = |name: &str| {
        let values = response.headers.get_all(name).iter();
        Vec::from_iter(values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()))
    };
    let header = |name: &http::HeaderName| {
        (
            name.as_str().replace('-', "_"),
            json!(all(name.as_str()).join(", ")),
        )
    };
    let mut found: Vars = response.headers.keys().map(header).collect();
    if let Some(place) = response
        .header("location")
        .and_then(|place| response.url.join(place).ok())
    {
        found.insert("location".into(), place.as_str().into());
    }
    let cookies = all("set-cookie");
    let cookies = Vec::from_iter(cookies.iter().filter_map(|cookie| cookie.split(';').next()));
    let pairs = cookies.iter().filter_map(|cookie| cookie.split_once('='));
    found.insert(
        "cookies".into(),
        Vars::from_iter(pairs.map(|(name, value)| (name.into(), value.into()))).into(),
    );
    found.insert("cookies_string".into(), cookies.join("; ").into());
    // A header must not set the task's status or facts.
    found.retain(|name, _| {
        !["changed", "failed", "skipped"].contains(&name.as_str()) && !name.starts_with("ansible_")
    });
    found
}

async fn send(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let (start, request) = (Instant::now(), request(&args, &ctx).await?);
    let asked = request.url.clone();
    let mut wanted = args.list("status_code");
    wanted.extend(wanted.is_empty().then_some("200"));
    let mut decision = Decision::default();
    let (status, msg, url, content) = match request.send(&args, &ctx).await {
        Err(ActionError::Task(Stop::Failed(failure))) => (
            "-1".to_owned(),
            format!("Request failed: {failure}"),
            asked.clone(),
            Vec::new(),
        ),
        Err(error) => return Err(error),
        Ok(response) => {
            let (status, msg, url) = (
                response.status.as_str().to_owned(),
                response.message(),
                response.url.clone(),
            );
            let (headers, name) = (headers(&response), response.file_name());
            let is_json = response
                .header("content-type")
                .is_some_and(|kind| kind.contains("json") || kind.contains("javascript"));
            let content = response.bytes().await?;
            if let Some(dest) = args
                .text("dest")
                .filter(|_| wanted.contains(&status.as_str()) && status != "304")
            {
                decision = ctx
                    .decide(write::probe(dest), |host| {
                        store(&content, dest, &name, &args, host)
                    })
                    .await?;
            }
            let stored = std::mem::replace(&mut decision.result, headers);
            decision.result.extend(stored);
            if let Some(value) = serde_json::from_slice::<Value>(&content)
                .ok()
                .filter(|_| is_json)
            {
                decision.returns("json", value);
            }
            (status, msg, url, content)
        }
    };
    if !wanted.contains(&status.as_str()) {
        let message = format!(
            "Status code was {status} and not [{}]: {msg}",
            wanted.join(", ")
        );
        decision.failure = Some(Failure::new(message));
    }
    if args.is("return_content") {
        decision.returns("content", String::from_utf8_lossy(&content));
    }
    let mut public = url.clone();
    let _ = (public.set_password(None), public.set_username(""));
    decision.returns_all(json!({
        "status": status.parse::<i64>().ok(),
        "msg": msg,
        "redirected": url != asked,
        "url": public.as_str(),
        "elapsed": start.elapsed().as_secs(),
    }));
    Ok(decision)
}

fn store(
    content: &[u8],
    dest: &str,
    name: &str,
    args: &Args,
    host: &Observed,
) -> Result<Decision, Stop> {
    let path = if host.is_directory(dest)? {
        write::inside(dest, name)
    } else {
        dest.to_owned()
    };
    let mut decision = Decision::default();
    write::ensure(&path, &Content::Bytes(content), args, host, &mut decision)?;
    decision.describes(&path, args, host);
    decision.returns("path", path);
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forms_repeat_a_name_for_each_value() {
        for body in [
            json!({"a b": [1, "&"], "c": "d"}),
            json!([["a b", [1, "&"]], ["c", "d"]]),
        ] {
            assert_eq!(form(&body).unwrap(), "a+b=1&a+b=%26&c=d");
        }
    }
}
