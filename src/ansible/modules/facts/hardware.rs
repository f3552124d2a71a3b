//! The facts about processors, memory, disks and mounts.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Sections;
use crate::ansible::template::{Vars, text_of};

const FIRMWARE: [&str; 10] = [
    "bios_date",
    "bios_vendor",
    "bios_version",
    "board_name",
    "board_vendor",
    "chassis_vendor",
    "product_name",
    "product_serial",
    "product_uuid",
    "product_version",
];

pub(crate) fn facts(sections: &Sections) -> Vec<Value> {
    let machine = sections.pairs("machine", '=');
    let disks = sections.json("disks");
    let disks = disks["blockdevices"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let mounts = sections.text("mounts").lines();
    let firmware = FIRMWARE.map(|name| (name.to_owned(), json!(machine.or(name, "NA"))));
    vec![
        processors(sections),
        memory(sections),
        Vars::from_iter(firmware).into(),
        json!({
            "processor_nproc": machine.number("nproc"),
            "uptime_seconds": machine.number("uptime"),
            "system_vendor": machine.or("sys_vendor", "NA"),
            "devices": devices(disks),
            "mounts": Vec::from_iter(mounts.filter_map(|line| mount(line, disks))),
        }),
    ]
}

fn processors(sections: &Sections) -> Value {
    let lines = sections.text("cpus").lines();
    let all = |names: &[&str]| -> Vec<&str> {
        let pairs = lines.clone().filter_map(|line| line.split_once(':'));
        let named = pairs.filter(|(name, _)| names.contains(&name.trim()));
        named.map(|(_, value)| value.trim()).collect()
    };
    let (last, count) = (sections.pairs("cpus", ':'), all(&["processor"]).len());
    let sockets = BTreeSet::from_iter(all(&["physical id"])).len();
    let cores = last.number("cpu cores").max(1);
    json!({
        "processor": all(&["processor", "vendor_id", "model name"]),
        "processor_count": if sockets == 0 { count } else { sockets },
        "processor_cores": cores,
        "processor_threads_per_core": (last.number("siblings") / cores).max(1),
        "processor_vcpus": count,
    })
}

fn memory(sections: &Sections) -> Value {
    let found = sections.pairs("memory", ':');
    let [total, free, buffers, cached, swap, swap_free, swap_cached] = [
        "MemTotal",
        "MemFree",
        "Buffers",
        "Cached",
        "SwapTotal",
        "SwapFree",
        "SwapCached",
    ]
    .map(|name| found.number(name) / 1024);
    let spare = free + buffers + cached;
    json!({
        "memtotal_mb": total,
        "memfree_mb": free,
        "swaptotal_mb": swap,
        "swapfree_mb": swap_free,
        "memory_mb": {
            "real": {"total": total, "free": free, "used": total.saturating_sub(free)},
            "nocache": {"free": spare, "used": total.saturating_sub(spare)},
            "swap": {
                "total": swap, "free": swap_free, "cached": swap_cached,
                "used": swap.saturating_sub(swap_free),
            },
        },
    })
}

fn size_in_words(bytes: u64) -> String {
    let units = ["Bytes", "KB", "MB", "GB", "TB", "PB", "EB"];
    let power = bytes.max(1).ilog(1024);
    let unit = units.get(power as usize).unwrap_or(&"EB");
    format!("{:.2} {unit}", bytes as f64 / 1024_u64.pow(power) as f64)
}

fn devices(disks: &[Value]) -> Vars {
    let sized = |disk: &Value| {
        let bytes = text_of(&disk["size"]).parse::<u64>().unwrap_or(0);
        json!({
            "size": size_in_words(bytes),
            "sectors": bytes / 512,
            "sectorsize": text_of(&disk["log-sec"]),
            "uuid": disk["uuid"],
        })
    };
    let describe = |disk: &Value| {
        let is_part = |part: &&Value| part["type"] == "part" && part["pkname"] == disk["kname"];
        let parts = disks.iter().filter(is_part);
        let mut device = sized(disk);
        device["partitions"] =
            Vars::from_iter(parts.map(|p| (text_of(&p["kname"]), sized(p)))).into();
        for (name, column) in [("rotational", "rota"), ("removable", "rm")] {
            let is_set = disk[column] == true || disk[column] == "1";
            device[name] = u8::from(is_set).to_string().into();
        }
        for name in ["model", "vendor"] {
            device[name] = disk[name].as_str().map(str::trim).into();
        }
        (text_of(&disk["kname"]), device)
    };
    let whole = disks.iter().filter(|disk| disk["type"] != "part");
    whole.map(describe).collect()
}

fn mount(line: &str, disks: &[Value]) -> Option<Value> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [device, path, kind, options, sizes @ ..] = words.as_slice() else {
        return None;
    };
    let disk = disks
        .iter()
        .find(|disk| disk["kname"].as_str() == device.strip_prefix("/dev/"));
    let mut mount = json!({
        "device": device,
        "mount": path.replace(r"\040", " "),
        "fstype": kind,
        "options": options,
        "uuid": disk.and_then(|disk| disk["uuid"].as_str()).unwrap_or("N/A"),
    });
    let sizes: Vec<u64> = sizes.iter().filter_map(|size| size.parse().ok()).collect();
    if let &[block, blocks, free, inodes, free_inodes] = sizes.as_slice() {
        for (name, number) in [
            ("size_total", block.saturating_mul(blocks)),
            ("size_available", block.saturating_mul(free)),
            ("block_size", block),
            ("block_total", blocks),
            ("block_available", free),
            ("block_used", blocks.saturating_sub(free)),
            ("inode_total", inodes),
            ("inode_available", free_inodes),
            ("inode_used", inodes.saturating_sub(free_inodes)),
        ] {
            mount[name] = number.into();
        }
    }
    Some(mount)
}
