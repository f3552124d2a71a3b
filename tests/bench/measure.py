"""Runs a command under the clock, and keeps what a benchmark has measured."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

Words = Sequence[str | Path]
OURS = "provision"
# Rows of a second or so are noisy, and cheap to repeat.
FEWEST_QUICK_RUNS = 5


class Failed(Exception):
    """A command failed, or did not do its work."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Failed(f"{what}: wanted {wanted!r:.500}, found {found!r:.500}")


def output(command: Words, stdin: str = "") -> str:
    ran = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        words = " ".join(map(str, command))
        raise Failed(f"{words} ended with {ran.returncode}:\n{ran.stderr[-2000:]}")
    return ran.stdout


@dataclass
class Sample:
    seconds: float
    # Of the command and the children that it waited for.
    cpu_seconds: float
    # Of the largest of those processes.
    peak_mib: float
    # Of the host that had the most.
    round_trips: int | None = None


@dataclass
class Ran:
    sample: Sample
    stdout: str

    def event(self, kind: str) -> dict[str, Any]:
        lines = reversed(self.stdout.splitlines())
        found = (json.loads(line) for line in lines if line.startswith(f'{{"event":"{kind}"'))
        return next(found, {})


@dataclass
class Place:
    """Where a command runs: a network namespace, and a folder that is also its home."""

    enter: Words
    folder: Path

    def command(self, words: Words) -> Words:
        clean = ["env", "-i", "-C", str(self.folder), f"HOME={self.folder}", "LC_ALL=C.UTF-8"]
        return [*self.enter, *clean, f"PATH={os.environ['PATH']}", *words]

    def timed(self, words: Words) -> Ran:
        # GNU time, since a child of Python would report Python's memory as its own peak.
        with (
            tempfile.NamedTemporaryFile("r") as usage,
            tempfile.TemporaryFile("w+") as out,
            tempfile.TemporaryFile("w+") as err,
        ):
            command = self.command(["time", "-f", "%U %S %M", "-o", usage.name, *words])
            began = time.monotonic()
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )
            try:
                status = child.wait()
            finally:
                if child.returncode is None:
                    os.killpg(child.pid, signal.SIGKILL)
            seconds = time.monotonic() - began
            out.seek(0)
            err.seek(0)
            stdout = out.read()
            if status != 0:
                failures = [line for line in stdout.splitlines() if '"end":"failed"' in line]
                said = ("\n".join(failures) or stdout)[-3000:] + err.read()[-3000:]
                raise Failed(f"{' '.join(map(str, words))} ended with {status}:\n{said}")
            user, system, kib = map(float, usage.read().split())
        return Ran(Sample(seconds, user + system, kib / 1024), stdout)


@dataclass
class Bench:
    binary: Path
    rows: set[str]
    runs: int
    has_peers: bool
    out: Path
    control_planes: int
    workers: int
    rounds: int
    # By row, then by who did the work.
    samples: dict[str, dict[str, list[Sample]]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def wants(self, *rows: str) -> bool:
        return not self.rows.isdisjoint(rows)

    @property
    def quick_runs(self) -> int:
        return max(self.runs, FEWEST_QUICK_RUNS)

    @cached_property
    def can_trace(self) -> bool:
        """False for an older binary, which is still worth comparing with."""
        return "--trace" in output([self.binary, "--help"])

    def trace_of(self, row: str) -> Path:
        return self.out / f"{row}.trace.json"

    def provision(self, row: str, place: Place, words: Words) -> Ran:
        tracing: Words = ["--timings", "--trace", self.trace_of(row)] if self.can_trace else []
        ran = place.timed([self.binary, *words, "--output", "json", *tracing])
        if timings := ran.event("timings"):
            (self.out / f"{row}.timings.json").write_text(json.dumps(timings, indent=1) + "\n")
            totals = (trips["total"] for trips in timings["round_trips"].values())
            ran.sample.round_trips = max(totals, default=None)
        return ran

    def record(self, row: str, ran: Ran, who: str = OURS) -> None:
        """For a run whose work has been checked. One that only prepared another row is dropped."""
        sample = ran.sample
        print(
            f"{row}, {who}: {sample.seconds:.2f} s, {sample.cpu_seconds:.2f} s of CPU, "
            f"{sample.peak_mib:.0f} MiB",
            file=sys.stderr,
        )
        if self.wants(row):
            self.samples.setdefault(row, {}).setdefault(who, []).append(sample)
