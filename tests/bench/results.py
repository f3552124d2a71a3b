"""The rows, their targets, and the results as JSON and Markdown."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from measure import OURS, Bench, Sample, output


@dataclass
class Row:
    name: str
    title: str
    most_seconds: float | None = None
    most_cpu_seconds: float | None = None
    most_mib: float | None = None
    # How many times faster than the peer.
    least_ratio: float | None = None
    # The row with a tenth of the hosts.
    smaller: str | None = None


MOST_GROWTH = 1.3


def scale_rows(way: str, how: str) -> list[Row]:
    rows = []
    for end, state in (("", ""), ("-noop", ", nothing to change")):
        few = f"{way}-20{end}"
        rows.append(Row(few, f"Playbook on 20 hosts{how}{state}"))
        title = f"Playbook on 200 hosts{how}{state}"
        rows.append(Row(f"{way}-200{end}", title, most_mib=300, smaller=few))
    return rows


def offline_rows(command: str) -> list[Row]:
    few = f"{command}-500"
    return [
        Row(few, f"`{command}`, 500 hosts"),
        Row(f"{command}-5000", f"`{command}`, 5,000 hosts", 3, most_mib=500, smaller=few),
    ]


ROWS = [
    Row("install", "Install, to all Ready with DNS", 60, most_cpu_seconds=10),
    Row("noop", "Apply, nothing to change", 1),
    Row("plan", "Plan, nothing to change", 1),
    Row("noop-delay", "Apply, nothing to change, 100 ms away", 4),
    Row("plan-delay", "Plan, nothing to change, 100 ms away", 4),
    Row("add-worker", "Add one worker", 15),
    Row("upgrade", "Upgrade by one minor", 200),
    Row("play", "Playbook on 10 hosts", least_ratio=50),
    Row("play-noop", "Playbook on 10 hosts, nothing to change", least_ratio=150),
    *scale_rows("scale", ""),
    *scale_rows("bastion", " through a bastion"),
    *offline_rows("validate"),
    *offline_rows("graph"),
]


def middle(samples: list[Sample]) -> Sample:
    trips = [sample.round_trips for sample in samples if sample.round_trips is not None]
    return Sample(
        median(sample.seconds for sample in samples),
        median(sample.cpu_seconds for sample in samples),
        median(sample.peak_mib for sample in samples),
        round(median(trips)) if trips else None,
    )


def seconds(time: float) -> str:
    return f"{time:.{2 if time < 10 else 1 if time < 100 else 0}f} s"


@dataclass
class Result:
    row: Row
    ours: Sample
    runs: int
    peer: str | None
    theirs: Sample | None
    # The peer's time over ours.
    ratio: float | None
    # Time per host, over that of the smaller row.
    growth: float | None

    def targets(self) -> list[str]:
        row, ours = self.row, self.ours
        found = []

        def judge(text: str, low: float | None, high: float | None) -> None:
            verdict = "not measured" if low is None or high is None else "met" if low <= high else "**missed**"
            found.append(f"{text}: {verdict}")

        if row.most_seconds:
            judge(f"{row.most_seconds} s", ours.seconds, row.most_seconds)
        if row.most_cpu_seconds:
            judge(f"{row.most_cpu_seconds} s of CPU", ours.cpu_seconds, row.most_cpu_seconds)
        if row.least_ratio:
            judge(f"ratio {row.least_ratio}", row.least_ratio, self.ratio)
        if row.smaller:
            growth = f" (is {self.growth:.2f})" if self.growth else ""
            judge(f"growth {MOST_GROWTH}{growth}", self.growth, MOST_GROWTH)
        if row.most_mib:
            judge(f"{row.most_mib} MiB", ours.peak_mib, row.most_mib)
        return found

    def cells(self) -> list[str]:
        ours, theirs = self.ours, self.theirs
        return [
            self.row.title,
            str(self.runs),
            seconds(ours.seconds),
            seconds(ours.cpu_seconds),
            f"{ours.peak_mib:.0f} MiB",
            str(ours.round_trips or ""),
            f"{self.peer}: {seconds(theirs.seconds)}, CPU {seconds(theirs.cpu_seconds)}" if theirs else "",
            f"{self.ratio:.{1 if self.ratio < 10 else 0}f}" if self.ratio else "",
            "; ".join(self.targets()),
        ]


def result(bench: Bench, row: Row) -> Result | None:
    by_tool = bench.samples.get(row.name, {})
    if OURS not in by_tool:
        return None
    ours = middle(by_tool[OURS])
    peer = next((who for who in by_tool if who != OURS), None)
    theirs = middle(by_tool[peer]) if peer else None
    smaller = bench.samples.get(row.smaller or "", {}).get(OURS)
    ratio = theirs.seconds / ours.seconds if theirs else None
    growth = ours.seconds / middle(smaller).seconds / 10 if smaller else None
    return Result(row, ours, len(by_tool[OURS]), peer, theirs, ratio, growth)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else 'unknown'}), {gib:.0f} GiB"


def write(bench: Bench) -> str:
    """Writes results.json and results.md, and gives the latter."""
    results = [found for row in ROWS if (found := result(bench, row))]
    setting = (
        f"{output([bench.binary, '--version']).strip()} on {machine()}. "
        f"Control planes: {bench.control_planes}; workers: {bench.workers}; "
        f"tasks in the playbook: {5 * bench.rounds}."
    )
    data = {
        "format": 1,
        "setting": setting,
        "results": [asdict(found) for found in results],
        "samples": bench.samples,
        "failures": bench.failures,
    }
    (bench.out / "results.json").write_text(json.dumps(data, indent=1, default=asdict) + "\n")
    heads = ["Work", "Runs", "Time", "CPU", "Memory", "Round trips", "Peer", "Ratio", "Target"]
    table = [heads, ["---"] * len(heads), *(found.cells() for found in results)]
    lines = [setting, "", *(f"| {' | '.join(cells)} |" for cells in table)]
    lines += [f"\nFailed: {failure.splitlines()[0]}" for failure in bench.failures]
    text = "\n".join(lines) + "\n"
    (bench.out / "results.md").write_text(text)
    return text
