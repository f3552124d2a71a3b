//! `wait_for`: a port, a file, or some time.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use crate::ansible::modules::observed::Kind;
use crate::ansible::modules::param::{choice, count, list, path, text};
use crate::ansible::modules::{
    ActionContext, ActionError, Args, Decision, Module, ModuleKind, Observed, Stop,
};
use crate::ansible::template::{Pattern, Vars};
use crate::base::event::Failure;
use crate::sh;

const MAX_BANNER_SIZE: usize = 1 << 20;

pub(crate) const WAIT_FOR: Module = Module {
    names: &["wait_for"],
    kind: ModuleKind::Other,
    params: &[
        text(&["host"]),
        count(&["port"]),
        path(&["path"]),
        choice(
            &["state"],
            &["started", "present", "stopped", "absent", "drained"],
        ),
        text(&["search_regex"]),
        list(&["exclude_hosts"]),
        count(&["timeout"]),
        count(&["connect_timeout"]),
        count(&["delay"]),
        count(&["sleep"]),
        text(&["msg"]),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare,
};

pub(crate) fn seconds(name: &str, default: u64, args: &Args) -> Duration {
    Duration::from_secs(args.count(name).unwrap_or(default))
}

fn address(args: &Args) -> &str {
    args.given("host").unwrap_or("127.0.0.1")
}

fn subject(args: &Args) -> String {
    match (args.text("path"), args.count("port")) {
        (Some(path), _) => path.to_owned(),
        (_, Some(port)) => format!("{}:{port}", address(args)),
        _ => "time to pass".to_owned(),
    }
}

fn compare(args: &Args, _: &Observed) -> Result<Decision, Stop> {
    args.either("port", "path")?;
    Ok(Decision::deferred(
        format!("wait for {}", subject(args)),
        args,
        wait,
    ))
}

/// What the file holds or the port says, if it is there.
async fn poll(
    pattern: Option<&Pattern>,
    args: &Args,
    ctx: &ActionContext,
) -> Result<Option<String>, ActionError> {
    if let Some(path) = args.text("path") {
        let read = sh!(
            "[ -e {p} ] || exit\n! {wanted} || tail -c 16M -- {p}",
            p = path,
            wanted = pattern.is_some()
        );
        let output = ctx.run(read).await?;
        return Ok(output.success().then(|| output.text()));
    }
    let port = u16::try_from(args.count("port").unwrap_or(0))
        .map_err(|_| "`port` is too large".to_owned())?;
    if args.text("state") == Some("drained") {
        let list = sh!("ss -Htn state connected sport = {}", format!(":{port}"));
        let listed = ctx.run(list).await?.checked("ss")?.text();
        let peers = listed
            .lines()
            .filter_map(|line| Some(line.split_whitespace().last()?.rsplit_once(':')?.0));
        let mut peers =
            peers.map(|peer| peer.trim_matches(['[', ']']).trim_start_matches("::ffff:"));
        return Ok(peers
            .find(|peer| !args.list("exclude_hosts").contains(peer))
            .map(str::to_owned));
    }
    let limit = seconds("connect_timeout", 5, args);
    let mut stream = match ctx.host.dial_within(address(args), port, limit).await {
        Ok(stream) => stream,
        Err(error) if error.is_unreachable() => return Err(error.into()),
        Err(_) => return Ok(None),
    };
    let mut banner = Vec::new();
    let is_awaited = |banner: &[u8]| {
        pattern.is_some_and(|p| p.is_match(&String::from_utf8_lossy(banner)) == Ok(false))
    };
    while is_awaited(&banner) && banner.len() < MAX_BANNER_SIZE {
        if !matches!(
            timeout(limit, stream.read_buf(&mut banner)).await,
            Ok(Ok(1..))
        ) {
            break;
        }
    }
    Ok(Some(String::from_utf8_lossy(&banner).into_owned()))
}

async fn wait(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let (start, limit) = (Instant::now(), seconds("timeout", 300, &args));
    let state = args.text("state").unwrap_or("started");
    let wants_it = ["started", "present"].contains(&state);
    let pattern = args.text("search_regex").filter(|_| wants_it);
    let pattern = pattern
        .map(|pattern| Pattern::new(&format!("(?m){pattern}")))
        .transpose()?;
    let mut decision = Decision::default();
    decision.returns_all(json!({
        "state": state, "port": args.count("port"), "path": args.text("path"),
        "search_regex": args.text("search_regex"), "match_groups": [], "match_groupdict": {},
    }));
    sleep(seconds("delay", 0, &args)).await;
    if !args.has("port") && !args.has("path") {
        sleep(limit).await;
    }
    while args.has("port") || args.has("path") {
        let seen = poll(pattern.as_ref(), &args, &ctx).await?;
        match (&seen, &pattern) {
            (Some(text), Some(pattern)) => {
                if let Some(found) = pattern.within(Duration::MAX).search(text)? {
                    decision.returns(
                        "match_groups",
                        Vec::from_iter((1..=found.groups()).map(|n| found.group(n))),
                    );
                    let names = args
                        .required("search_regex")?
                        .split("(?P<")
                        .skip(1)
                        .filter_map(|rest| rest.split('>').next());
                    let named = names
                        .map(|name| (name.to_owned(), json!(found.named(name).ok().flatten())));
                    decision.returns("match_groupdict", Vars::from_iter(named));
                    break;
                }
            }
            _ if seen.is_some() == wants_it => break,
            _ => {}
        }
        if start.elapsed() >= limit {
            let plain = format!("Timeout when waiting for {} to be {state}", subject(&args));
            decision.failure = Some(Failure::new(args.given("msg").unwrap_or(&plain)));
            decision.result.clear();
            break;
        }
        sleep(
            args.count("sleep")
                .map_or(Duration::from_millis(200), Duration::from_secs),
        )
        .await;
    }
    if let Some(path) = args.text("path").filter(|_| decision.failure.is_none()) {
        let describe = |host: &Observed| {
            let mut about = Decision::default();
            about.describes(path, &args, host);
            Ok(about.result)
        };
        let about = ctx.decide(vec![Kind::Stat.of(path)], describe).await?;
        decision.result.extend(about);
    }
    decision.returns("elapsed", start.elapsed().as_secs());
    Ok(decision)
}
