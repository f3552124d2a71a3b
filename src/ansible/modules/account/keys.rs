//! `authorized_key`.

use super::{Record, entry, name_in};
use crate::ansible::modules::edit::{Original, joined};
use crate::ansible::modules::net::http;
use crate::ansible::modules::observed::Kind;
use crate::ansible::modules::param::{STATE, flag, path, text};
use crate::ansible::modules::{
    ActionContext, ActionError, Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query,
    Stop, Type, write,
};
use crate::sh;

pub(crate) const AUTHORIZED_KEY: Module = Module {
    names: &["authorized_key"],
    kind: ModuleKind::EditsFiles,
    params: &[
        Param::required(&["user"], Type::Text),
        Param::required(&["key"], Type::Text),
        STATE,
        path(&["path"]),
        flag(&["manage_dir"]),
        text(&["key_options"]),
        text(&["comment"]),
        flag(&["exclusive"]),
        flag(&["follow"]),
        flag(&["validate_certs"]),
    ],
    one_of: &[],
    probe,
    compare,
};

/// The default file, read without knowing the home first.
fn default_file(user: &str) -> Query {
    Query::script(&sh!(
        r#"file=$(getent passwd -- {} | cut -d: -f6)/.ssh/authorized_keys
[ ! -e "$file" ] || cat -- "$file""#,
        user
    ))
}

fn probe(args: &Args) -> Vec<Query> {
    let user = args.text("user").unwrap_or_default();
    let file = args
        .text("path")
        .map_or(vec![default_file(user)], write::probe_for_edit);
    [file, vec![entry("passwd", user)]].concat()
}

async fn with_downloaded_key(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let keys = http::text_at(args.required("key")?, &args, &ctx).await?;
    edit("", &args.with("key", keys.as_str()))?;
    let args = args.with("key", keys);
    ctx.decide(probe(&args), |host| compare(&args, host)).await
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (user, key) = (name_in("user", args)?, args.required("key")?);
    if ["http://", "https://", "file://"]
        .iter()
        .any(|scheme| key.starts_with(scheme))
    {
        return Ok(Decision::deferred(
            "download keys".into(),
            args,
            with_downloaded_key,
        ));
    }
    let account = Record::read("passwd", user, host)?;
    let (path, before) = match (args.text("path"), &account) {
        (Some(path), _) => (path.to_owned(), host.output(Kind::Content.of(path))?),
        (None, Some(account)) => (
            write::inside(account.field(5), ".ssh/authorized_keys"),
            host.output(default_file(user))?,
        ),
        (None, None) => return Err(Stop::Lacks(format!("there is no user `{user}`"))),
    };
    let mut decision = Decision::default();
    decision.returns("keyfile", path.as_str());
    for name in ["user", "key", "path", "key_options", "comment"] {
        decision.returns(name, args.text(name));
    }
    decision.returns("state", args.text("state").unwrap_or("present"));
    decision.returns("exclusive", args.is("exclusive"));
    let Some(after) = edit(&before, args)? else {
        return Ok(decision);
    };
    if args.allows("manage_dir") {
        decision.then(sh!(
            "[ -d {d} ] || mkdir -m 700 -- {d} || exit\nchown -- {owner} {d} && chmod 700 -- {d}",
            d = write::folder_of(&path),
            owner = super::with_login_group(user),
        ));
    }
    let mut file = Original::read(&path, host)?;
    if !args.is("follow") {
        file.path = path;
    }
    let group = account.as_ref().map(|account| account.field(3));
    let owned = args
        .with("owner", user)
        .with("group", group)
        .with("mode", "0600");
    file.becomes(&after, &owned, host, &mut decision)?;
    if !args.has("path") {
        decision.predicts(default_file(user), Answer::text(after));
    }
    Ok(decision)
}

#[derive(Clone, PartialEq)]
struct Key {
    options: String,
    kind: String,
    body: String,
    comment: String,
}

impl Key {
    fn read(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_kind = |word: &str| {
            ["ssh-", "ecdsa-sha2-", "sk-", "rsa-sha2-"]
                .iter()
                .any(|start| word.starts_with(start))
        };
        let at = words.windows(2).position(
            |pair| matches!(pair, [kind, body] if is_kind(kind) && body.starts_with("AAAA")),
        );
        let (options, [kind, body, comment @ ..]) =
            words.split_at(at.filter(|_| !line.trim_start().starts_with('#'))?)
        else {
            return None;
        };
        Some(Self {
            options: options.join(" "),
            kind: kind.to_string(),
            body: body.to_string(),
            comment: comment.join(" "),
        })
    }

    fn line(&self) -> String {
        let line = format!(
            "{} {} {} {}",
            self.options, self.kind, self.body, self.comment
        );
        line.trim_start().to_owned()
    }
}

/// The new text, if anything changes. A changed key moves to the end, as in Ansible.
fn edit(text: &str, args: &Args) -> Result<Option<String>, Stop> {
    let mut wanted = Vec::new();
    for line in args
        .required("key")?
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
    {
        let mut key =
            Key::read(line).ok_or(Stop::failed("`key` holds a line that is not a public key"))?;
        for (part, name) in [
            (&mut key.options, "key_options"),
            (&mut key.comment, "comment"),
        ] {
            if let Some(given) = args.text(name) {
                *part = Vec::from_iter(given.split_whitespace()).join(" ");
            }
        }
        wanted.retain(|earlier: &Key| earlier.body != key.body);
        wanted.push(key);
    }
    let is_exclusive = args.is("exclusive") && !args.wants_absent();
    let stays = |line: &&str| match Key::read(line)
        .map(|old| (wanted.iter().find(|key| key.body == old.body), old))
    {
        Some((Some(key), old)) => *key == old && !args.wants_absent(),
        _ => !is_exclusive,
    };
    let kept: Vec<&str> = text.lines().filter(stays).collect();
    let present: Vec<Key> = kept.iter().filter_map(|line| Key::read(line)).collect();
    let added = wanted
        .iter()
        .filter(|key| !args.wants_absent() && !present.contains(key));
    let added: Vec<String> = added.map(Key::line).collect();
    let is_same = added.is_empty() && kept.len() == text.lines().count();
    Ok((!is_same).then(|| joined(&kept) + &joined(&added)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::check_edits;

    #[test]
    fn a_key_is_known_by_its_body() {
        let old = "# mine\nssh-rsa AAAAa one\nssh-rsa AAAAb two\n";
        check_edits(
            &AUTHORIZED_KEY,
            |text, args| Ok(edit(text, args)?.unwrap_or(text.into())),
            &[
                ("", "{key: ssh-rsa AAAAa}", "ssh-rsa AAAAa \n"),
                (old, "{key: ssh-rsa AAAAa one}", old),
                (
                    old,
                    "{key: ssh-rsa AAAAa one, key_options: 'command=\"ssh-add x\"'}",
                    "# mine\nssh-rsa AAAAb two\ncommand=\"ssh-add x\" ssh-rsa AAAAa one\n",
                ),
                (
                    old,
                    "{key: ssh-rsa AAAAb, state: absent}",
                    "# mine\nssh-rsa AAAAa one\n",
                ),
                (
                    old,
                    "{key: ssh-rsa AAAAb two, exclusive: yes}",
                    "ssh-rsa AAAAb two\n",
                ),
            ],
        );
    }
}
