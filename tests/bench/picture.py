"""Draws the steps of a trace as SVG: picture.py TRACE >FILE"""

import json
import re
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

LEFT, WIDTH, TOP, LANE, GAP, LETTER = 70, 900, 46, 18, 8, 6
CRITICAL, OTHER = "#f0a35e", "#b7cfe8"


@dataclass
class Step:
    host: str
    name: str
    began: float
    ended: float
    is_critical: bool


def read(trace: Path) -> list[Step]:
    return [
        Step(
            event["args"]["host"] or "cluster",
            event["name"],
            event["ts"] / 1e6,
            (event["ts"] + event["dur"]) / 1e6,
            event["args"]["critical"],
        )
        for event in json.loads(trace.read_text())["traceEvents"]
        if event.get("cat") == "step" and event["args"]["within"] is None
    ]


def lanes(steps: list[Step]) -> list[list[Step]]:
    found: list[list[Step]] = []
    for step in sorted(steps, key=lambda step: step.began):
        free = next((lane for lane in found if lane[-1].ended <= step.began), None)
        if free is None:
            found.append([step])
        else:
            free.append(step)
    return found


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(step: Step, scale: float, y: int) -> str:
    took = step.ended - step.began
    x, width = LEFT + step.began * scale, took * scale
    return (
        f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{LANE - 2}" stroke="#fff" '
        f'stroke-width="0.5" fill="{CRITICAL if step.is_critical else OTHER}">'
        f"<title>{escape(step.name)}: {took:.1f} s</title></rect>"
    ) + (text(x + 2, y + 12, step.name) if LETTER * len(step.name) < width else "")


def draw(trace: Path) -> str:
    steps = read(trace)
    total = max(step.ended for step in steps)
    scale = WIDTH / total
    steps = [step for step in steps if (step.ended - step.began) * scale >= 1]
    names = {step.host for step in steps}
    bars, y = [], TOP
    for host in sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(9), name)):
        bars.append(text(LEFT - 8, y + 12, host, "end"))
        for lane in lanes([step for step in steps if step.host == host]):
            bars += [bar(step, scale, y) for step in lane]
            y += LANE
        y += GAP
    tick = next(s * 10**power for power in range(9) for s in (1, 2, 5) if total / s / 10**power <= 15)
    axis = []
    for second in range(0, int(total) + 1, tick):
        x = LEFT + second * scale
        axis.append(f'<path d="M{x:.1f} {TOP - 4}V{y}" stroke="#ddd"/>')
        axis.append(text(x, TOP - 8, f"{second} s", "middle"))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 20} {y}" '
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(LEFT, 16, f"{total:.1f} s in all. The critical path is orange."),
        *axis,
        *bars,
        "</svg>\n",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    sys.stdout.write(draw(Path(sys.argv[1])))
