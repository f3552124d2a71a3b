//! `cron`: a job or a variable, in a user's crontab or a file of `/etc/cron.d`.

use super::{Original, joined};
use crate::ansible::modules::param::{STATE, choice, flag, loose_path, text};
use crate::ansible::modules::{
    Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, diff, file,
    write,
};
use crate::base::event::Change;
use crate::base::shell::Script;
use crate::sh;

/// Ansible's own, so that each tool finds the other's jobs.
const MARK: &str = "#Ansible: ";
const TIMES: [&str; 5] = ["minute", "hour", "day", "month", "weekday"];

pub(crate) const CRON: Module = Module {
    names: &["cron"],
    kind: ModuleKind::EditsFiles,
    params: &[
        Param::required(&["name"], Type::Text),
        text(&["user"]),
        text(&["job", "value"]),
        loose_path(&["cron_file"]),
        STATE,
        text(&["minute"]),
        text(&["hour"]),
        text(&["day", "dom"]),
        text(&["month"]),
        text(&["weekday", "dow"]),
        choice(
            &["special_time"],
            &[
                "reboot", "yearly", "annually", "monthly", "weekly", "daily", "hourly",
            ],
        ),
        flag(&["disabled"]),
        flag(&["env"]),
        text(&["insertafter"]),
        text(&["insertbefore"]),
        flag(&["backup"]),
    ],
    one_of: &[],
    probe: |args| cron_file(args).map_or(vec![listing(args)], |path| write::probe_for_edit(&path)),
    compare,
};

fn cron_file(args: &Args) -> Option<String> {
    let name = args.given("cron_file")?;
    Some(if name.starts_with('/') {
        name.to_owned()
    } else {
        write::inside("/etc/cron.d", name)
    })
}

/// Only root may name a user, even the caller's own.
fn crontab(action: &str, args: &Args) -> Script {
    sh!(
        r#"set -- {user}; if [ -z "$1" ] || [ "$1" = "$(id -un)" ]; then crontab {action}; else crontab -u "$1" {action}; fi"#,
        user = args.text("user").unwrap_or_default(),
        action = action,
    )
}

/// Status 1 means that there is no crontab. A missing `crontab` shows when it is needed.
fn listing(args: &Args) -> Query {
    Query::script(&sh!(
        "{}\ncase $? in 0 | 1 | 127) ;; *) exit 1 ;; esac",
        crontab("-l", args)
    ))
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let path = cron_file(args);
    if path.as_deref() == Some("/etc/crontab") {
        bail!("/etc/crontab belongs to the system: use a file of /etc/cron.d");
    }
    let file = path.map(|path| Original::read(&path, host)).transpose()?;
    let before = match &file {
        Some(file) => file.text.clone(),
        None => host.output(listing(args))?,
    };
    let after = edit(&before, args)?;
    let mut decision = Decision::default();
    let jobs = after.lines().filter_map(|line| line.strip_prefix(MARK));
    let names = after
        .lines()
        .filter_map(|line| Some(line.split_once('=')?.0));
    decision.returns("jobs", Vec::from_iter(jobs));
    decision.returns(
        "envs",
        Vec::from_iter(names.filter(|name| !name.contains(char::is_whitespace))),
    );
    if file.is_some() {
        decision.returns("cron_file", args.text("cron_file"));
    }
    if after == before {
        return Ok(decision);
    }
    if args.is("backup") {
        let report = decision.reports("backup_file", r#""$kept""#);
        decision.then(sh!(
            "kept=$(mktemp --tmpdir crontabXXXXXXXX) && printf %s {} >\"$kept\" || exit\n{}",
            before,
            report
        ));
    }
    match file {
        Some(file) if after.trim().is_empty() && !args.is("env") => {
            file::remove(&file.path, host, &mut decision)?
        }
        Some(file) => file.becomes(&after, &args.with("backup", false), host, &mut decision)?,
        None => {
            let whose = args.given("user").map_or("the crontab".into(), |user| {
                format!("the crontab of {user}")
            });
            decision.then(sh!("printf %s {} | ({})", after, crontab("-", args)));
            decision.changes.push(Change {
                diff: args.wants_diff.then(|| diff("crontab", &before, &after)),
                ..Change::new(format!("write {whose}"))
            });
            decision.predicts(listing(args), Answer::text(after));
        }
    }
    Ok(decision)
}

fn job_line(args: &Args) -> Result<String, Stop> {
    let fields = TIMES.map(|name| args.text(name).unwrap_or("*"));
    let when = match args.text("special_time") {
        Some(special) if fields == ["*"; 5] => format!("@{special}"),
        Some(_) => bail!("`special_time` goes with no other time"),
        None => fields.join(" "),
    };
    let user = match cron_file(args) {
        Some(_) => format!("{} ", args.required("user")?),
        None => String::new(),
    };
    let job = args.required("job")?.trim_matches(['\r', '\n']);
    Ok(format!(
        "{}{when} {user}{job}",
        if args.is("disabled") { "#" } else { "" }
    ))
}

fn edit(text: &str, args: &Args) -> Result<String, Stop> {
    let name = args.required("name")?;
    let mut lines: Vec<&str> = text.lines().collect();
    let variable = |name: &str| {
        lines
            .iter()
            .position(|line| line.split_once('=').is_some_and(|(n, _)| n == name))
    };
    let anchor = |argument| {
        let find = |other| {
            variable(other).ok_or_else(|| Stop::failed(format!("there is no variable `{other}`")))
        };
        args.given(argument).map(find).transpose()
    };
    let (place, new) = if args.is("env") {
        let place = match variable(name) {
            Some(at) => at..at + 1,
            None if args.wants_absent() => 0..0,
            None => {
                let at = anchor("insertafter")?
                    .map(|at| at + 1)
                    .or(anchor("insertbefore")?);
                at.map_or(0..0, |at| at..at)
            }
        };
        let new = (!args.wants_absent())
            .then(|| args.required("job"))
            .transpose()?;
        (
            place,
            Vec::from_iter(new.map(|value| format!("{name}=\"{value}\""))),
        )
    } else {
        let mark = format!("{MARK}{name}");
        let job = (!args.wants_absent()).then(|| job_line(args)).transpose()?;
        // The same job without a name is taken over.
        let is_nameless = |at: &usize| {
            at.checked_sub(1)
                .and_then(|at| lines.get(at))
                .is_none_or(|l| !l.starts_with(MARK))
        };
        let nameless = lines
            .iter()
            .position(|line| Some(*line) == job.as_deref())
            .filter(is_nameless);
        let place = match lines.iter().position(|line| *line == mark) {
            Some(at) => at..lines.len().min(at + 2),
            None => nameless.map_or(lines.len()..lines.len(), |at| at..at + 1),
        };
        (place, job.map_or(Vec::new(), |job| vec![mark, job]))
    };
    if new.iter().any(|line| line.contains('\n')) {
        bail!("a name, a job and a value must each be one line");
    }
    if place.is_empty() && new.is_empty() {
        return Ok(text.to_owned());
    }
    lines.splice(place, new.iter().map(String::as_str));
    Ok(joined(&lines))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::check_edits;

    #[test]
    fn keeps_one_entry_for_a_name() {
        let old = "A=\"1\"\n#Ansible: j\n5 * * * * run\n";
        check_edits(
            &CRON,
            edit,
            &[
                ("A=\"1\"\n", "{name: j, job: run, minute: 5}", old),
                (
                    "A=\"1\"\n5 * * * * run\n",
                    "{name: j, job: run, minute: 5}",
                    old,
                ),
                (old, "{name: j, state: absent}", "A=\"1\"\n"),
                (
                    "",
                    "{name: j, job: run, special_time: daily, disabled: yes, cron_file: f, user: u}",
                    "#Ansible: j\n#@daily u run\n",
                ),
                (
                    "A=0\n",
                    "{name: B, job: 2, env: yes, insertafter: A}",
                    "A=0\nB=\"2\"\n",
                ),
                ("A=0\n", "{name: A, env: yes, state: absent}", ""),
            ],
        );
    }
}
