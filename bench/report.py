"""Results as a Markdown table and an SVG chart."""

import html
import math
import re
import statistics
from collections import Counter
from pathlib import Path

import tilewise as tw
from case import Result

END = "<!-- to here -->"
LEFT, WIDTH, TOP, ROW = 90, 600, 36, 44


def mean(results: list[Result]) -> float:
    return statistics.geometric_mean(r.speedup for r in results)


def machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    target = tw.describe_target()
    return f"{name[1] if name else 'Unnamed processor'}, {target['isa']}, {target['tiles']} threads"


def table(*rows: tuple) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def summary(suites: dict[str, list[Result]]) -> str:
    rows = [("suite", "cases", "geometric mean", "worst", "best", "median rate", "fastest peer")]
    for suite, results in suites.items():
        speedups, peers = [r.speedup for r in results], Counter(r.peer for r in results)
        rate = f"{statistics.median(r.rate for r in results):.0f} {results[0].unit}"
        figures = (f"{x:.2f}x" for x in (mean(results), min(speedups), max(speedups)))
        rows.append((suite, len(results), *figures, rate, f"mostly {peers.most_common(1)[0][0]}"))
    return table(*rows)


def chart(suites: dict[str, list[Result]]) -> str:
    """A row for each suite and a dot for each case, on a logarithmic axis."""
    logs = [math.log2(r.speedup) for results in suites.values() for r in results]
    low, high = math.floor(min(*logs, -1)), math.ceil(max(*logs, 1))
    bottom = TOP + ROW * len(suites)

    def x(speedup: float) -> str:
        return f"{LEFT + WIDTH * (math.log2(speedup) - low) / (high - low):.1f}"

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 30}" '
        f'height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20">Times the fastest peer: each case, and the geometric mean</text>',
    ]
    for tick in (2.0**power for power in range(low, high + 1)):
        parts.append(
            f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>'
        )
        parts.append(f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{tick:g}x</text>')
    for row, (suite, results) in enumerate(suites.items()):
        y = TOP + ROW * row + ROW // 2
        parts.append(f'<text x="{LEFT - 14}" y="{y + 4}" text-anchor="end">{suite}</text>')
        for i, r in enumerate(results):
            parts.append(
                f'<circle cx="{x(r.speedup)}" cy="{y + (i % 5 - 2) * 4}" r="4" fill="#2b6cb0" '
                f'opacity="0.6"><title>{html.escape(r.name)}: {r.speedup:.2f}x {r.peer}</title>'
                "</circle>"
            )
        parts.append(
            f'<path d="M{x(mean(results))} {y - 16}v32" stroke="#c53030" stroke-width="3"/>'
        )
    return "\n".join([*parts, "</svg>\n"])


def put(page: Path, script: str, text: str) -> None:
    """Replaces the part of the page that is marked as the script's, or adds one at its end."""
    begin = f"<!-- bench/{script} writes from here -->"
    before, _, rest = (page.read_text() if page.exists() else "").partition(begin)
    page.write_text(f"{before}{begin}\n{text}\n{END}{rest.partition(END)[2] or chr(10)}")


def write(page: Path, suites: dict[str, list[Result]]) -> None:
    picture = page.with_suffix(".svg")
    figures = f"{machine()}.\n\n{summary(suites)}\n\n![Speed-ups, case by case]({picture.name})"
    picture.write_text(chart(suites), encoding="utf-8")
    put(page, "run.py", figures)
