//! `get_url`: a file from the web.

use std::time::Instant;

use super::http::{self, Request, with_request};
use crate::ansible::modules::attributes::Attributes;
use crate::ansible::modules::observed::Kind;
use crate::ansible::modules::param::{path, text};
use crate::ansible::modules::write::{self, BACKUP, Content};
use crate::ansible::modules::{
    ActionContext, ActionError, Args, Decision, Module, ModuleKind, Observed, Query, Stop, copy,
    digest, labels,
};
use crate::base::event::Change;

pub(crate) const GET_URL: Module = Module {
    names: &["get_url"],
    kind: ModuleKind::Other,
    params: with_request![
        copy::DEST,
        text(&["checksum"]),
        text(&["url_username", "username"]),
        path(&["tmp_dest"]),
        BACKUP,
    ],
    one_of: &[],
    probe,
    compare,
};

/// The algorithm, and the sum or the URL of a list of sums.
fn checksum(args: &Args) -> Result<Option<(&str, &str)>, Stop> {
    let read = |written| {
        let parts = str::split_once(written, ':')
            .filter(|(algorithm, _)| digest::ALGORITHMS.contains(algorithm));
        parts.ok_or(Stop::failed(
            "`checksum` must be like sha256:SUM or sha256:URL",
        ))
    };
    args.given("checksum").map(read).transpose()
}

fn probe(args: &Args) -> Vec<Query> {
    let Some(dest) = args.text("dest") else {
        return Vec::new();
    };
    let sum = checksum(args)
        .ok()
        .flatten()
        .map(|(algorithm, _)| digest::on_host(algorithm, dest));
    [Kind::Stat.of(dest), Kind::Followed.of(dest)]
        .into_iter()
        .chain(sum)
        .collect()
}

fn result(dest: &str, args: &Args) -> Decision {
    let mut decision = Decision::default();
    decision.returns("dest", dest);
    decision.returns("url", args.text("url").map(http::shown));
    decision.returns("elapsed", 0);
    decision
}

/// The decision about a file whose content is right.
fn keep(dest: &str, msg: &str, args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = result(dest, args);
    if let Some(stat) = host.stat(Kind::Followed.of(dest))? {
        Attributes::of(args).enforce(dest, stat, &mut decision);
        labels::enforce(dest, args, host, &mut decision)?;
    }
    decision.returns("msg", msg);
    decision.describes(dest, args, host);
    Ok(decision)
}

/// Whether the file has the wanted checksum, where that can be told without a request.
fn is_right(args: &Args, host: &Observed) -> Result<Option<bool>, Stop> {
    let dest = args.required("dest")?;
    Ok(match checksum(args)? {
        _ if host.is_directory(dest)? => None,
        _ if host.stat(Kind::Followed.of(dest))?.is_none() => Some(false),
        Some((algorithm, sum)) if !sum.contains("://") && !args.is("force") => {
            Some(digest::read(algorithm, dest, host)?.eq_ignore_ascii_case(sum.trim()))
        }
        _ => None,
    })
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (url, dest) = (http::shown(args.required("url")?), args.required("dest")?);
    match is_right(args, host)? {
        Some(true) => keep(dest, "file already exists", args, host),
        None => Ok(Decision::deferred(
            format!("download {url}"),
            args,
            download,
        )),
        Some(false) => {
            let mut decision = result(dest, args);
            let summary = format!("download {url} to {dest}");
            decision.changes.push(Change::new(summary));
            let reason = format!("a plan does not download {dest}");
            write::foresee(dest, 0o644, &reason, args, &mut decision);
            decision.set_action(args, download);
            Ok(decision)
        }
    }
}

/// The sum for `name` in the output of `sha256sum` or of its BSD form, or a lone sum.
fn listed_sum<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    let is_named = |file: &str| file.trim_start_matches('*').trim_start_matches("./") == name;
    list.lines().find_map(
        |line| match *Vec::from_iter(line.split_whitespace()).as_slice() {
            [sum] if list.trim() == sum => Some(sum),
            [sum, file] if is_named(file) => Some(sum),
            [_, file, "=", sum] if is_named(file.trim_matches(['(', ')'])) => Some(sum),
            _ => None,
        },
    )
}

async fn download(mut args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let (url, start) = (args.required("url")?.to_owned(), Instant::now());
    let shown = http::shown(&url);
    if let Some((algorithm, place)) = checksum(&args)?.filter(|(_, sum)| sum.contains("://")) {
        let (list, name) = (
            http::text_at(place, &args, &ctx).await?,
            write::name_of(&shown),
        );
        let sum = listed_sum(&list, name)
            .ok_or_else(|| format!("{} has no checksum for {name}", http::shown(place)))?;
        args = args.with("checksum", format!("{algorithm}:{sum}"));
    }
    let (args, dest) = (&args, args.required("dest")?);
    let look = |host: &Observed| {
        let modified = host
            .stat(Kind::Followed.of(dest))?
            .and_then(|stat| Some(stat.inode.as_ref()?.times[1]));
        Ok((is_right(args, host)?, host.is_directory(dest)?, modified))
    };
    let (is_right, is_folder, modified) = ctx.decide(probe(args), look).await?;
    if is_right == Some(true) {
        return ctx
            .decide(probe(args), |host| {
                keep(dest, "file already exists", args, host)
            })
            .await;
    }
    let path_for = |name: &str| {
        if is_folder {
            write::inside(dest, name)
        } else {
            dest.to_owned()
        }
    };
    if let Some(source) = url.strip_prefix("file://") {
        return place(source, &path_for(write::name_of(source)), args, &ctx).await;
    }
    let mut request = Request::new(&url, 10, args)?;
    let modified = modified.filter(|_| is_right.is_none() && !is_folder && !args.is("force"));
    if let Some(time) = modified.and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok()) {
        request.set(
            "if-modified-since",
            &time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
        )?;
    }
    let response = request.send(args, &ctx).await?;
    let (status, msg) = (response.status.as_u16(), response.message());
    let mut decision = match status {
        304 => {
            ctx.decide(probe(args), |host| keep(dest, &msg, args, host))
                .await?
        }
        200..300 => {
            let path = path_for(&response.file_name());
            let staged = ctx
                .stage(args.text("tmp_dest"), "download", response.reader())
                .await?;
            let placed = place(&staged.path, &path, args, &ctx).await;
            staged.used_by(placed, &ctx).await?
        }
        _ => Decision {
            failure: Some(failure!("{shown}: {msg}")),
            ..result(dest, args)
        },
    };
    // A download that came whole and is wrong has its own message.
    if decision.failure.is_none() || status >= 300 {
        decision.returns("msg", msg);
        decision.returns("status_code", status);
    }
    decision.returns("elapsed", start.elapsed().as_secs());
    Ok(decision)
}

/// Checks the downloaded file `source`, and makes it `dest`.
async fn place(
    source: &str,
    dest: &str,
    args: &Args,
    ctx: &ActionContext,
) -> Result<Decision, ActionError> {
    let wanted = checksum(args)?;
    let mut queries = [
        write::probe(dest),
        vec![Kind::Sha256.of(source), digest::on_host("sha1", dest)],
    ]
    .concat();
    queries.extend(
        ["sha1", "md5"]
            .into_iter()
            .chain(wanted.map(|w| w.0))
            .map(|name| digest::on_host(name, source)),
    );
    let decide = |host: &Observed| {
        let sha256 = host
            .text(Kind::Sha256.of(source))?
            .ok_or_else(|| format!("there is no file {source}"))?;
        let mut decision = result(dest, args);
        decision.returns("checksum_src", digest::read("sha1", source, host)?);
        if let Some((algorithm, wanted)) = wanted {
            let found = digest::read(algorithm, source, host)?;
            if !found.eq_ignore_ascii_case(wanted.trim()) {
                decision.failure = Some(failure!(
                    "the checksum for {dest} did not match {wanted}: it was {found}"
                ));
                return Ok(decision);
            }
        }
        decision.returns("md5sum", digest::read("md5", source, host)?);
        decision.returns(
            "checksum_dest",
            Some(digest::read("sha1", dest, host)?).filter(|sum| !sum.is_empty()),
        );
        let content = Content::Remote {
            path: source,
            sha256: &sha256,
        };
        write::ensure(dest, &content, args, host, &mut decision)?;
        for change in decision
            .changes
            .iter_mut()
            .filter(|change| change.summary == format!("write {dest}"))
        {
            change.summary = format!("download {} to {dest}", http::shown(args.required("url")?));
        }
        decision.describes(dest, args, host);
        Ok(decision)
    };
    ctx.decide(queries, decide).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn a_known_checksum_saves_the_request() {
        let host = Host::default().file("/f", "").answer(
            digest::on_host("md5", "/f"),
            "d41d8cd98f00b204e9800998ecf8427e  -",
        );
        check(
            &GET_URL,
            &host,
            &[
                (
                    "{url: 'http://h/f', dest: /f, checksum: 'md5:D41D8CD98F00B204E9800998ECF8427E'}",
                    "",
                ),
                (
                    "{url: 'http://u:p@h/f', dest: /f, checksum: 'md5:00'}",
                    "download http://h/f to /f",
                ),
                ("{url: 'http://h/f', dest: /g}", "download http://h/f to /g"),
                (
                    "{url: 'http://h/f', dest: /f}",
                    "unknown: download http://h/f",
                ),
                (
                    "{url: 'http://h/f', dest: /f, checksum: '00'}",
                    "fails: `checksum` must be like sha256:SUM or sha256:URL",
                ),
            ],
        );
    }

    #[test]
    fn sums_are_found_in_each_kind_of_list() {
        for list in ["ab\n", "cd  g\nab *./f\n", "SHA256 (f) = ab\n"] {
            assert_eq!(listed_sum(list, "f"), Some("ab"));
        }
        assert_eq!(listed_sum("ab  g\n", "f"), None);
    }
}
