//! `openssh_keypair`.

use serde_json::json;

use crate::ansible::modules::attributes::{Attributes, MODE, with_attributes};
use crate::ansible::modules::observed::Kind;
use crate::ansible::modules::param::{STATE, choice, count, flag, text};
use crate::ansible::modules::{
    Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, file, labels, metadata,
    write,
};
use crate::base::secret::Secret;
use crate::base::shell::Script;
use crate::sh;

pub(crate) const OPENSSH_KEYPAIR: Module = Module {
    names: &["openssh_keypair"],
    kind: ModuleKind::Other,
    params: with_attributes![
        Param::required(&["path"], Type::Path),
        STATE,
        choice(&["type"], &["rsa", "dsa", "ecdsa", "ed25519"]),
        count(&["size"]),
        text(&["comment"]),
        flag(&["force"]),
        choice(
            &["regenerate"],
            &[
                "never",
                "fail",
                "partial_idempotence",
                "full_idempotence",
                "always"
            ]
        ),
        choice(&["backend"], &["auto", "opensshbin", "cryptography"]),
        MODE,
    ],
    one_of: &[],
    probe: |args| {
        let queries = |path| {
            [
                write::probe_for_edit(&format!("{path}.pub")),
                vec![Kind::Stat.of(path), inspect(path)],
            ]
        };
        args.text("path")
            .map_or(Vec::new(), |path| queries(path).concat())
    },
    compare,
};

/// Renames `made` over `file`, whose metadata it takes, except the mode. Both are shell words.
fn put(made: &str, file: &str, mode: u32) -> Script {
    let (made, file) = (Script::code(made), Script::code(file));
    sh!(
        r#"if [ -f {file} ] && [ ! -L {file} ]; then
text=$(cat -- {made}) || exit
{blank}
printf '%s\n' "$text" >{made} || exit
{inherit}
fi
mv -fT -- {made} {file} || exit"#,
        file = file,
        made = made,
        blank = metadata::blank(&made),
        inherit = metadata::copy_with(&file, &made, Attributes::default(), mode),
    )
}

/// Makes a pair beside `"$key"`, and renames it into place.
pub(crate) fn generate(
    kind: &str,
    bits: Option<u64>,
    comment: Script,
    passphrase: Option<&Secret>,
) -> Script {
    // With no terminal, ssh-keygen reads the passphrase from its input.
    let start = match passphrase.map(Secret::expose) {
        Some(text) => sh!(
            r"printf '%s\n' {p} {p} | SSH_ASKPASS_REQUIRE=never setsid -w ssh-keygen",
            p = text
        ),
        None => sh!("ssh-keygen -N ''"),
    };
    sh!(
        r#"new=$key.provision-new
rm -f -- "$new" "$new.pub" || exit
{} -q -t {} {} -C {} -f "$new" || exit
{}
{}"#,
        start,
        kind,
        bits.filter(|bits| *bits > 0)
            .map_or(Script::default(), |bits| sh!("-b {}", bits)),
        comment,
        put(r#""$new""#, r#""$key""#, 0o600),
        put(r#""$new.pub""#, r#""$key.pub""#, 0o644)
    )
}

/// Prints the public key that the private one holds, then its size, fingerprint and type.
fn inspect(path: &str) -> Query {
    Query::script(&sh!(
        r#"public=$(ssh-keygen -y -P '' -f {} 2>/dev/null) || exit 0
printf '%s\n' "$public"; printf '%s\n' "$public" | ssh-keygen -lf -"#,
        path
    ))
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let path = args.required("path")?;
    let public_path = format!("{path}.pub");
    let mut decision = Decision::default();
    if args.wants_absent() {
        file::remove(path, host, &mut decision)?;
        file::remove(&public_path, host, &mut decision)?;
        return Ok(decision);
    }
    let kind = args.text("type").unwrap_or("rsa");
    let size = match kind {
        "rsa" => args.count("size").unwrap_or(4096),
        "dsa" => 1024,
        "ecdsa" => args.count("size").unwrap_or(256),
        _ => 256,
    };
    let comment = args.text("comment").unwrap_or_default();
    decision.returns_all(json!({"filename": path, "type": kind, "size": size, "comment": comment}));
    let found = host.output(inspect(path))?;
    let (public, about) = found.trim_end().split_once('\n').unwrap_or_default();
    let fits = about.starts_with(&format!("{size} "))
        && about.ends_with(&format!("({})", kind.to_uppercase()));
    let old = host.stat(Kind::Stat.of(path))?;
    let keeps = match args.text("regenerate").unwrap_or("partial_idempotence") {
        policy if policy == "always" || args.is("force") || old.is_none() => false,
        "full_idempotence" => fits,
        _ if about.is_empty() => bail!("{path} cannot be read, or has a passphrase"),
        "fail" if !fits => bail!("{path} is of another type or size"),
        policy => fits || policy == "never",
    };
    let attributes = Attributes::of(args);
    if let Some(old) = old.filter(|_| keeps) {
        let key = Vec::from_iter(public.split(' ').take(2)).join(" ");
        let text = host.output(Kind::Content.of(&public_path))?;
        let kept = text.trim_end().strip_prefix(&key).map(str::trim);
        let text =
            match kept.filter(|kept| args.text("comment").is_none_or(|wanted| wanted == *kept)) {
                Some(_) => text.clone(),
                None => format!("{}\n", format!("{key} {comment}").trim_end()),
            };
        write::ensure_text(&public_path, &text, args, host, &mut decision)?;
        attributes.enforce(path, old, &mut decision);
        labels::enforce(path, args, host, &mut decision)?;
        decision.returns("public_key", key);
        decision.returns("fingerprint", about.split(' ').nth(1));
        return Ok(decision);
    }
    let script = Script::from_iter([
        sh!("key={}", path),
        generate(kind, Some(size), sh!("{}", comment), None),
        attributes.give_to_all(&[path, &public_path]),
        decision.reports("public_key", r#""$(cut -d' ' -f1,2 "$key.pub")""#),
        decision.reports(
            "fingerprint",
            r#""$(ssh-keygen -lf "$key" | cut -d' ' -f2)""#,
        ),
    ]);
    decision.change(format!("generate the key {path}"), script);
    labels::give(path, args, &mut decision);
    let reason = format!("a plan does not generate {path}");
    write::foresee(path, 0o600, &reason, args, &mut decision);
    write::foresee(&public_path, 0o644, &reason, args, &mut decision);
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn a_key_is_replaced_only_as_the_policy_allows() {
        let host = (Host::default()
            .file("/k", "")
            .file("/locked", "")
            .file("/k.pub", "ssh-rsa AAAA c\n"))
        .answer(inspect("/k"), "ssh-rsa AAAA\n2048 SHA256:x c (RSA)\n");
        check(
            &OPENSSH_KEYPAIR,
            &host,
            &[
                ("{path: /k, size: 2048}", ""),
                ("{path: /k, size: 2048, comment: d}", "write /k.pub"),
                ("{path: /k}", "generate the key /k"),
                ("{path: /k, regenerate: never}", ""),
                (
                    "{path: /k, regenerate: fail}",
                    "fails: /k is of another type or size",
                ),
                (
                    "{path: /locked}",
                    "fails: /locked cannot be read, or has a passphrase",
                ),
            ],
        );
    }
}
