"""Redraws the manual's charts and tables from the results that run.py saved."""

import argparse
import html
import math
import statistics
from collections import Counter
from pathlib import Path

from case import OURS
from results import Machines, Result, Suite, load
from results import machine as machine

END = "<!-- to here -->"
ROW_FOR_EACH_CASE = {"model", "model_int8"}
HEADINGS = {"jobs": "Whole jobs", "kernels": "Single kernels"}
COLOURS = "#2b6cb0", "#c05621", "#2f855a", "#6b46c1"  # of machines
LEFT, WIDTH, RIGHT, ROW = 310, 330, 250, 28


def mean(results: list[Result]) -> float:
    return statistics.geometric_mean(r.speedup for r in results)


def fastest_peers(results: list[Result]) -> str:
    """The two that were fastest most often."""
    return ", ".join(peer for peer, _ in Counter(r.peer for r in results).most_common(2))


def table(*rows: tuple) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def summary(suites: dict[str, Suite]) -> str:
    rows = [("suite", "cases", "geometric mean", "worst", "best", "median rate", "timed against")]
    for name, (_, _, results) in suites.items():
        speedups, unit = [r.speedup for r in results], results[0].unit
        rate = statistics.median(r.work / r.seconds[OURS] / 1e9 for r in results)
        figures = (f"{x:.2f}x" for x in (mean(results), min(speedups), max(speedups)))
        wins = Counter({peer: 0 for r in results for peer in sorted(r.seconds) if peer != OURS})
        wins.update(r.peer for r in results)
        peers = ", ".join(f"**{p}** ({n})" if n else p for p, n in wins.most_common())
        rows.append((f"`{name}`", len(results), *figures, unit and f"{rate:.0f} {unit}", peers))
    return table(*rows)


def times(results: list[Result]) -> str:
    libraries = [*sorted({name for r in results for name in r.seconds} - {OURS}), OURS]
    rows = [("case", *libraries, "speed-up")]
    for r in results:
        cells = (f"{1e3 * r.seconds[x]:.1f} ms" if x in r.seconds else "" for x in libraries)
        rows.append((r.name, *cells, f"**{r.speedup:.1f}x**"))
    return table(*rows)


def tables(machines: Machines) -> str:
    parts = []
    for name, suites in machines.items():
        parts += [f"### {name}", summary(suites)]
        if models := [r for s in suites if s in ROW_FOR_EACH_CASE for r in suites[s].results]:
            parts.append(times(models))
    return "\n\n".join(parts)


def rows_of(machines: Machines, which: str) -> list[tuple[str, str, list[Result]]]:
    """Each has a title, a colour and results. The machines' rows for one title are neighbours."""
    rows: dict[str, list] = {}
    for i, suites in enumerate(machines.values()):
        for name, (title, chart, results) in suites.items():
            each = {r.name: [r] for r in results} if name in ROW_FOR_EACH_CASE else {title: results}
            for label, shown in each.items() if chart == which else ():
                rows.setdefault(label, []).append((label, COLOURS[i % len(COLOURS)], shown))
    return [row for group in rows.values() for row in group]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(words)}</text>'


def chart(machines: Machines, which: str) -> str:
    """A dot for each case and a bar to the row's geometric mean, on a logarithmic axis."""
    rows = rows_of(machines, which)
    logs = [math.log2(r.speedup) for *_, results in rows for r in results]
    low, high = min([*logs, 0]) - 0.2, max([*logs, 1]) + 0.2
    top = 42 + 18 * len(machines)
    bottom, right = top + ROW * len(rows), LEFT + WIDTH

    def x(speedup: float) -> float:
        return round(LEFT + WIDTH * (math.log2(speedup) - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right + RIGHT}" height="{bottom + 28}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(12, 22, f"{HEADINGS[which]}: speed-up over the fastest peer", 'font-weight="bold"'),
        text(right + 56, top - 8, "fastest peer", 'font-weight="bold"'),
    ]
    for i, name in enumerate(machines):
        parts.append(text(12, 42 + 18 * i, name, f'fill="{COLOURS[i % len(COLOURS)]}"'))
    for tick in (2.0**power for power in range(math.ceil(low), math.floor(high) + 1)):
        shade = "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="{shade}"/>')
        parts.append(text(x(tick), bottom + 18, f"{tick:g}x", 'text-anchor="middle"'))
    for row, (title, colour, results) in enumerate(rows):
        y, end = top + ROW * (row + 0.5), 'text-anchor="end"'
        parts += [
            text(LEFT - 10, y + 4, title, end),
            f'<path d="M{x(1)} {y}H{x(mean(results))}" stroke="{colour}" stroke-width="18" '
            'opacity="0.25"/>',
            text(right + 42, y + 4, f"{mean(results):.1f}x", f'{end} font-weight="bold"'),
            text(right + 56, y + 4, fastest_peers(results), 'fill="#555" font-size="12"'),
        ]
        parts += [
            f'<circle cx="{x(r.speedup)}" cy="{y + (0, -5, 5)[i % 3]}" r="3" fill="{colour}">'
            f"<title>{html.escape(f'{r.name}: {r.speedup:.2f}x {r.peer}')}</title></circle>"
            for i, r in enumerate(results)
        ]
    return "\n".join([*parts, "</svg>\n"])


def put(page: Path, script: str, text: str) -> None:
    """Replaces the part of the page that is marked as the script's, or adds one at its end."""
    begin = f"<!-- bench/{script} writes from here -->"
    before, _, rest = (page.read_text() if page.exists() else "").partition(begin)
    page.write_text(f"{before}{begin}\n{text}\n{END}{rest.partition(END)[2] or chr(10)}")


def main() -> None:
    docs = Path(__file__).resolve().parents[1] / "docs"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=docs / "figures/results.jsonl")
    parser.add_argument("--page", type=Path, default=docs / "performance.md", help="for the tables")
    args = parser.parse_args()
    if not args.results.is_file():
        parser.error(f"there is no file {args.results}: `run.py --save` writes one")
    machines = load(args.results)
    for which in HEADINGS:
        args.results.with_name(f"{which}.svg").write_text(chart(machines, which), encoding="utf-8")
    put(args.page, "report.py", tables(machines))


if __name__ == "__main__":
    main()
