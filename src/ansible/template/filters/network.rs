//! `ipaddr` and its family, from the collection ansible.utils.

use ipnet::IpNet;
use minijinja::Value;

use super::Table;
use super::address::Address;
use crate::ansible::template::args::Args;
use crate::ansible::template::value::{
    R, View, expected, invalid, is_list, items, list, map_items, ok, try_list, view,
};
use crate::ansible::template::{budget, print};

pub(crate) const FILTERS: Table = &[
    ("ipaddr", |value, args| {
        let [query, version] = args.bind(["query", "version"])?;
        ipaddr(value, &query.text_or("")?, version.int_or(0)?)
    }),
    ("ipv4", |value, args| of_family(value, args, 4)),
    ("ipv6", |value, args| of_family(value, args, 6)),
    ("ipwrap", |value, _| {
        let wrap = |value: &Value| match read(value)? {
            Some(address) => address.answer("wrap", value),
            None => Ok(value.clone()),
        };
        if is_list(value) {
            try_list(items(value)?.iter().map(wrap))
        } else {
            wrap(value)
        }
    }),
    ("ipmath", |value, args| {
        let ([amount], address) = (args.bind(["amount"])?, required(value)?);
        let moved = address
            .ip
            .checked_add_signed(amount.int()?)
            .filter(|ip| *ip <= address.under(0).last());
        ok(address.show(moved.ok_or_else(|| invalid("the result is not an address"))?))
    }),
    ("nthhost", |value, args| {
        let [index] = args.bind(["query"])?;
        let index = index.int()?;
        Ok(read(value)?
            .and_then(|address| Some(address.show(address.nth(index)?)))
            .map_or(false.into(), Value::from))
    }),
    ("next_nth_usable", |value, args| neighbour(value, args, 1)),
    ("previous_nth_usable", |value, args| {
        neighbour(value, args, -1)
    }),
    ("network_in_network", |value, args| {
        let [inner] = args.bind(["test"])?;
        ok(required(value)?.holds(required(inner.value()?)?))
    }),
    ("network_in_usable", |value, args| {
        let [inner] = args.bind(["test"])?;
        let (outer, inner) = (required(value)?, required(inner.value()?)?);
        let (first, last) = outer.usable().unwrap_or((outer.ip, outer.ip));
        ok(outer.holds(inner) && first <= inner.first() && inner.last() <= last)
    }),
    ("reduce_on_network", |value, args| {
        let [network] = args.bind(["network"])?;
        let (network, mut kept) = (required(network.value()?)?, Vec::new());
        for item in items(value)? {
            kept.extend(
                read(&item)?
                    .filter(|inner| network.holds(*inner))
                    .map(|_| item),
            );
        }
        Ok(list(kept))
    }),
    ("ipsubnet", subnet),
    ("cidr_merge", |value, args| {
        let network = |item: &Value| required(item)?.to_string().parse().map_err(invalid);
        let networks: Vec<IpNet> = map_items(value, network)?;
        args.none(list(
            IpNet::aggregate(&networks).iter().map(IpNet::to_string),
        ))
    }),
];

fn of_family(value: &Value, args: Args, version: i128) -> R {
    let [query] = args.bind(["query"])?;
    ipaddr(value, &query.text_or("")?, version)
}

fn read(value: &Value) -> R<Option<Address>> {
    budget::spend(1024)?;
    Ok(Address::parse(&print::text(value)?, false))
}

fn required(value: &Value) -> R<Address> {
    read(value)?.ok_or_else(|| invalid!("`{value}` is not an address"))
}

/// Of a list, only the answers that are true are kept.
fn ipaddr(value: &Value, query: &str, version: i128) -> R {
    let ask = |value: &Value| {
        budget::spend(1024)?;
        let text = print::text(value)?;
        let is_wanted = |address: &Address| {
            value.is_true() && (version == 0 || (version == 4) == (address.bits == 32))
        };
        match Address::parse(&text, version == 6).filter(is_wanted) {
            Some(address) if text.contains(['.', ':']) => address.answer(query, value),
            Some(address) => address.answer(query, &address.to_string().into()),
            None => ok(false),
        }
    };
    match view(value)? {
        View::List => Ok(list(
            map_items(value, ask)?.into_iter().filter(Value::is_true),
        )),
        View::Text(_) | View::Int(_) | View::Bool(_) => ask(value),
        _ => Err(expected("text, a number or a list", value)),
    }
}

fn neighbour(value: &Value, args: Args, direction: i128) -> R {
    let [offset] = args.bind(["offset"])?;
    let distance = offset.int()?.saturating_mul(direction);
    Ok(read(value)?.map_or(false.into(), |address| address.neighbour(distance).into()))
}

fn subnet(value: &Value, args: Args) -> R {
    let [query, index] = args.bind(["query", "index"])?;
    let Some(network) = read(value)?.map(Address::network) else {
        return ok(false);
    };
    let text = query.text_or("")?;
    let Ok(prefix) = text.parse::<u32>() else {
        if text.is_empty() {
            return ok(network.to_string());
        }
        // Its position among the subnets of its size in the larger network, from 1.
        let outer = Some(required(query.value()?)?).filter(|outer| outer.holds(network));
        let outer = outer.ok_or_else(|| invalid!("{network} is not in {text}"))?;
        let before = (network.ip - outer.first())
            .checked_shr(network.bits - network.prefix)
            .unwrap_or(0);
        return ok(before.saturating_add(1).to_string());
    };
    let found = if prefix > network.bits {
        None
    } else if network.prefix == network.bits {
        // Of one address: the networks that hold it, from the largest.
        let index = index.int_or(0)?;
        let chosen = index.saturating_add(if index < 0 { network.bits } else { prefix }.into());
        let chosen = u32::try_from(chosen)
            .ok()
            .filter(|chosen| (prefix..network.bits).contains(chosen));
        chosen.map(|chosen| network.under(chosen).network().to_string())
    } else {
        let count = prefix
            .checked_sub(network.prefix)
            .and_then(|bits| 2_i128.checked_pow(bits));
        let count = count
            .ok_or_else(|| invalid!("{network} cannot be divided into networks of /{prefix}"))?;
        if index.given().is_none() {
            return ok(count.to_string());
        }
        let index = Some(index.int()?).filter(|index| (-count..count).contains(index));
        let offset = index.map(|index| {
            index
                .rem_euclid(count)
                .unsigned_abs()
                .checked_shl(network.bits - prefix)
                .unwrap_or(0)
        });
        offset.map(|offset| network.at(network.ip | offset).under(prefix).to_string())
    };
    Ok(found.map_or(false.into(), Value::from))
}
