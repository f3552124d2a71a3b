//! The options that narrow how a host is reached, trusted and logged in to. Each is honoured, or
//! else refused here.

use std::net::IpAddr;
use std::time::Duration;

use russh::MethodKind;
use russh::keys::ssh_key::public::KeyData;

use super::algorithms::Algorithms;
use super::options::{Directive, Options};
use super::{duration, parsed, yes_or_no};
use crate::base::problem::Problem;

const METHODS: [(MethodKind, &str); 3] = [
    (MethodKind::PublicKey, "pubkeyauthentication"),
    (MethodKind::Password, "passwordauthentication"),
    (
        MethodKind::KeyboardInteractive,
        "kbdinteractiveauthentication",
    ),
];
const SMALLEST_RSA_KEY: u32 = 1024;
/// Room for the largest packet between two key exchanges.
const SMALLEST_REKEY_LIMIT: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Restrictions {
    pub algorithms: Algorithms,
    /// The ways to log in that are left.
    pub methods: Vec<MethodKind>,
    /// Whether the user has chosen their order.
    pub orders_methods: bool,
    pub interactive_devices: Option<String>,
    /// `BatchMode`: nothing is asked.
    pub is_batch: bool,
    pub checks_host_ip: bool,
    /// Whether only IPv4, or only IPv6, is to be used.
    pub is_ipv4: Option<bool>,
    pub bind_address: Option<IpAddr>,
    pub rekey_bytes: Option<usize>,
    pub rekey_time: Option<Duration>,
    required_rsa_size: u32,
}

impl Restrictions {
    /// `is_direct`: there is no jump host or `ProxyCommand`.
    pub(super) fn read(options: &Options, is_direct: bool) -> Result<Self, Problem> {
        refuse_unsupported(options, is_direct)?;
        let is_batch = flag(options, "batchmode")?.unwrap_or(false);
        let is_ipv4 = parsed(options, "addressfamily", "any, inet or inet6", family)?;
        let bits = parsed(options, "requiredrsasize", "a number of bits", number)?;
        let (rekey_bytes, rekey_time) = match options.first("rekeylimit") {
            Some(line) => rekey_limit(line)?,
            None => (None, None),
        };
        Ok(Self {
            algorithms: Algorithms::read(options)?,
            methods: methods(options, is_batch)?,
            orders_methods: options.first("preferredauthentications").is_some(),
            interactive_devices: options.value("kbdinteractivedevices")?.map(str::to_owned),
            is_batch,
            checks_host_ip: flag(options, "checkhostip")?.unwrap_or(false),
            is_ipv4: is_ipv4.flatten(),
            bind_address: parsed(options, "bindaddress", "an IP address", |text| {
                text.parse::<IpAddr>().ok()
            })?,
            rekey_bytes,
            rekey_time,
            required_rsa_size: bits.unwrap_or(0).max(SMALLEST_RSA_KEY),
        })
    }

    /// Why `key` is too short, if it is.
    pub(crate) fn size_fault(&self, key: &KeyData) -> Option<String> {
        // `key_size` counts whole bytes, and the one that holds the sign.
        let rsa = key.rsa()?;
        let zeros = rsa.n().as_bytes().first()?.leading_zeros();
        let (bits, required) = (rsa.key_size().saturating_sub(zeros), self.required_rsa_size);
        (bits < required).then(|| format!("has {bits} bits, and RequiredRSASize is {required}"))
    }
}

fn flag(options: &Options, keyword: &str) -> Result<Option<bool>, Problem> {
    parsed(options, keyword, "yes or no", yes_or_no)
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok()
}

fn family(text: &str) -> Option<Option<bool>> {
    match text {
        "any" => Some(None),
        "inet" | "inet6" => Some(Some(text == "inet")),
        _ => None,
    }
}

fn refuse_unsupported(options: &Options, is_direct: bool) -> Result<(), Problem> {
    let set = |keyword: &str| options.first(keyword).filter(|line| line.restricts());
    let refuse = |line: &Directive, help: &str| -> Result<(), Problem> {
        Err(line.problem("this is not supported").help(help))
    };
    if let Some(line) = set("refuseconnection") {
        return Err(line.problem("it forbids connecting to this host"));
    }
    if let Some(line) = set("knownhostscommand") {
        return refuse(
            line,
            "put what it prints into a known_hosts file, and set `KnownHostsCommand none` for these hosts",
        );
    }
    if let Some(line) = set("bindinterface").filter(|_| is_direct) {
        return refuse(line, "use `BindAddress`, with the interface's address");
    }
    // Under its full name the host may match other blocks, which may restrict it.
    if let Some(line) = options.first("canonicaldomains")
        && !line.raw.eq_ignore_ascii_case("none")
        && options.canonicalizes()
    {
        let name = options.host_name()?;
        let dots = parsed(options, "canonicalizemaxdots", "a number", number)?.unwrap_or(1);
        if name.parse::<IpAddr>().is_err() && name.matches('.').count() <= dots as usize {
            return refuse(
                line,
                "write the host's full name, and set `CanonicalizeHostname no` for it",
            );
        }
    }
    Ok(())
}

fn methods(options: &Options, is_batch: bool) -> Result<Vec<MethodKind>, Problem> {
    let prompts = parsed(options, "numberofpasswordprompts", "a number", number)?;
    let takes_passwords = !is_batch && prompts != Some(0);
    let switch = |text: &str| yes_or_no(text).or(text.ends_with("bound").then_some(true));
    let mut methods = Vec::new();
    for (method, keyword) in METHODS {
        let is_on = parsed(options, keyword, "yes or no", switch)?.unwrap_or(true);
        if is_on && (takes_passwords || method == MethodKind::PublicKey) {
            methods.push(method);
        }
    }
    let preferred = options.first("preferredauthentications");
    if let Some(line) = preferred {
        let named = line.value()?.split(',');
        let named = named.filter_map(|name| name.parse::<MethodKind>().ok());
        methods = named.filter(|method| methods.contains(method)).collect();
    }
    match preferred.or(options.first("pubkeyauthentication")) {
        Some(line) if methods.is_empty() => Err(line
            .problem("no way to log in is left")
            .help("allow publickey, password or keyboard-interactive")),
        _ => Ok(methods),
    }
}

fn rekey_limit(line: &Directive) -> Result<(Option<usize>, Option<Duration>), Problem> {
    let invalid = || {
        let help = "write `default` or a size of at least 64K, and then perhaps a time: `512M 1h`";
        line.problem("the value is not valid").help(help)
    };
    let bytes = match line.value()?.to_lowercase().as_str() {
        "default" | "0" => None,
        text => Some(size(text).ok_or_else(invalid)?),
    };
    let time = line.words.get(1);
    let time = time.map(|text| duration(&text.to_lowercase()).ok_or_else(invalid));
    Ok((bytes, time.transpose()?.filter(|time| !time.is_zero())))
}

fn size(text: &str) -> Option<usize> {
    let mut units = ['k', 'm', 'g'].into_iter().zip(1_i32..);
    let scaled = units.find_map(|(unit, power)| Some((text.strip_suffix(unit)?, power)));
    let (digits, power) = scaled.unwrap_or((text, 0));
    let bytes = (digits.parse::<f64>().ok()? * 1024_f64.powi(power)) as usize;
    (bytes >= SMALLEST_REKEY_LIMIT).then_some(bytes)
}
