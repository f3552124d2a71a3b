//! What a `user` logs in with: a password, its ageing, and a key of its own.

use super::{Options, Record, entry, keypair};
use crate::ansible::modules::{Answer, Args, Decision, Observed, Query, Stop};
use crate::base::shell::Script;
use crate::sh;

/// Each argument, with its option of `chage` and its field of `shadow`.
const AGEING: [(&str, &str, usize); 5] = [
    ("password_expire_min", "-m", 3),
    ("password_expire_max", "-M", 4),
    ("password_expire_warn", "-W", 5),
    ("password_expire_account_disable", "-I", 6),
    ("expires", "-E", 7),
];

fn needs_shadow(args: &Args) -> bool {
    args.has("password")
        || args.has("password_lock")
        || AGEING.iter().any(|(name, ..)| args.has(name))
}

pub(crate) fn probe(name: &str, args: &Args) -> Vec<Query> {
    let shadow = needs_shadow(args).then(|| entry("shadow", name));
    shadow
        .into_iter()
        .chain(args.is("generate_ssh_key").then(|| user_key(name, args)))
        .collect()
}

pub(crate) fn password(
    name: &str,
    is_new: bool,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    if !needs_shadow(args) {
        return Ok(());
    }
    let old = Record::read("shadow", name, host)?.unwrap_or(Record::of(":!"));
    let is_locked = old.field(1).starts_with('!');
    let given = args.secret("password");
    if given.is_some() {
        decision.returns("password", "NOT_LOGGING_PASSWORD");
    }
    let may_update = args.text("update_password") != Some("on_create");
    let differs =
        |hash: &&str| hash.trim_start_matches('!') != old.field(1).trim_start_matches('!');
    let hash = given.as_ref().map(|secret| secret.expose());
    if let Some(hash) = hash.filter(|hash| is_new || may_update && differs(hash)) {
        if hash.contains([':', '\n']) {
            bail!("`password` must be a hash, with no colon or line end");
        }
        let line = format!(
            "{name}:{}{hash}",
            if args.is("password_lock") { "!" } else { "" }
        );
        // printf is built into the shell, so the hash is on no command line.
        let script = sh!(
            r"printf '%s\n' {} | PATH=$PATH:/usr/sbin:/sbin chpasswd -e",
            line
        );
        decision.change(format!("set the password of {name}"), script);
    } else if let Some(lock) = args
        .flag("password_lock")
        .filter(|lock| *lock != is_locked && !is_new)
    {
        let (verb, flag) = if lock {
            ("lock", "-L")
        } else {
            ("unlock", "-U")
        };
        let script = Options(vec![flag.into()]).command("usermod", name);
        decision.change(format!("{verb} the password of {name}"), script);
    }
    let mut options = Options::default();
    for (argument, flag, at) in AGEING {
        let Some(written) = args.given(argument) else {
            continue;
        };
        let number: f64 = written
            .parse()
            .map_err(|_| format!("`{argument}` must be a number"))?;
        let days = (if argument == "expires" {
            number / 86400.0
        } else {
            number
        })
        .floor()
        .max(-1.0) as i64;
        options.value(
            flag,
            (old.field(at).parse().unwrap_or(-1) != days).then_some(days),
        );
    }
    if !options.0.is_empty() {
        let summary = format!("change when {name} or its password expires");
        decision.change(summary, options.command("chage", name));
    }
    Ok(())
}

fn key_file(args: &Args) -> String {
    let default = || format!(".ssh/id_{}", args.text("ssh_key_type").unwrap_or("rsa"));
    args.given("ssh_key_file")
        .map_or_else(default, str::to_owned)
}

/// Sets `$key` to the path of the user's key.
fn locate(name: &str, args: &Args) -> Script {
    match key_file(args) {
        file if file.starts_with('/') => sh!("key={}", file),
        file => sh!("key=$(getent passwd -- {} | cut -d: -f6)/{}", name, file),
    }
}

/// Prints a line for the fingerprint and one for the public key, if there is a key.
fn user_key(name: &str, args: &Args) -> Query {
    Query::script(&sh!(
        r#"{}
[ -e "$key" ] || [ -e "$key.pub" ] || exit 0
printf '%s\n' "$(ssh-keygen -lf "$key")" "$(cat "$key.pub")""#,
        locate(name, args)
    ))
}

pub(crate) fn key(
    name: &str,
    home: &str,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    if !args.is("generate_ssh_key") {
        return Ok(());
    }
    let path = std::path::Path::new(home)
        .join(key_file(args))
        .display()
        .to_string();
    let found = host.output(user_key(name, args))?;
    decision.returns("ssh_key_file", path.as_str());
    if !found.is_empty() && !args.is("force") {
        decision.returns("ssh_fingerprint", found.lines().next());
        decision.returns("ssh_public_key", found.lines().nth(1));
        return Ok(());
    }
    let comment = match args.text("ssh_key_comment") {
        Some(comment) => sh!("{}", comment),
        None => Script::code(r#""ansible-generated on $(uname -n)""#),
    };
    let kind = args.text("ssh_key_type").unwrap_or("rsa");
    let passphrase = args.secret("ssh_key_passphrase");
    let script = Script::from_iter([
        locate(name, args),
        sh!(
            r#"[ -d "${{key%/*}}" ] || {{ mkdir -m 700 "${{key%/*}}" && chown -- {} "${{key%/*}}"; }} || exit"#,
            super::with_login_group(name)
        ),
        keypair::generate(
            kind,
            args.count("ssh_key_bits"),
            comment,
            passphrase.as_ref(),
        ),
        sh!(
            r#"chown -h -- {} "$key" "$key.pub" || exit"#,
            super::with_login_group(name)
        ),
        decision.reports("ssh_fingerprint", r#""$(ssh-keygen -lf "$key")""#),
        decision.reports("ssh_public_key", r#""$(cat "$key.pub")""#),
    ]);
    decision.change(format!("generate the key {path}"), script);
    decision.predicts(
        user_key(name, args),
        Answer::Unknown(format!("a plan does not generate {path}")),
    );
    Ok(())
}
