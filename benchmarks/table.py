"""The benchmark's rows as Markdown tables and as a chart."""

import math
import statistics

from reducer.system.text import human_bytes

_COLUMNS = ("nodes", "bytes", "probes", "s")
_VERDICTS = ("accepted", "passes", "different", "invalid")
_PARTS = ("loading", "original", "search", "verification")


def table(headings, rows) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _cells(run: dict) -> list[str]:
    size = [str(run["nodes"]), human_bytes(run["bytes"])] if "nodes" in run else ["no result", ""]
    return [*size, str(run.get("probes", "")), f"{run['seconds']:.1f}"]


def _spread(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.1f} (geometric mean; {min(ratios):.1f} to {max(ratios):.1f})"


def markdown(rows: dict[str, dict]) -> str:
    def having(key: str) -> dict[str, dict]:
        return {name: row for name, row in rows.items() if key in row}

    parts = [_every_case(rows), *_against_stock(having("stock")), *_against_polygraphy(having("polygraphy"))]
    parts += _against_earlier({name: row for name, row in rows.items() if "nodes" in row.get("earlier", ())})
    return "\n\n".join(parts) + "\n"


def _every_case(rows: dict[str, dict]) -> str:
    headings = ("Case", "Known smallest", *_COLUMNS, *(f"{part} s" for part in _PARTS), "Checks missed")
    cells = [
        [f"`{name}`", str(row["target"]), *_cells(row["reduce"])]
        + [f"{row['reduce'].get('timings', {}).get(part, 0):.1f}" for part in _PARTS]
        + [row["reduce"]["problem"] or "none"]
        for name, row in rows.items()
    ]
    return table(headings, cells)


def _against_stock(rows: dict[str, dict]) -> list[str]:
    if not rows:
        return []
    ratios = {name: row["reduce"]["seconds"] / row["stock"] for name, row in rows.items()}
    cells = [
        [
            f"`{name}`",
            *_cells(row["reduce"]),
            _first_bundle(row["reduce"]),
            f"{row['stock']:.1f}",
            f"{ratios[name]:.1f}",
        ]
        for name, row in rows.items()
    ]
    return [
        table(("Case", *_COLUMNS, "first bundle s", "stock s", "stock compiles"), cells),
        f"Stock compiles: {_spread(list(ratios.values()))}.",
        _profile({name: row["reduce"] for name, row in rows.items() if "verdicts" in row["reduce"]}),
    ]


def _first_bundle(run: dict) -> str:
    seconds = run.get("timings", {}).get("first_bundle")
    return "none" if seconds is None else f"{seconds:.1f}"


def _profile(runs: dict[str, dict]) -> str:
    def cells(run: dict) -> list[str]:
        timings, none = run["timings"], {"count": 0, "seconds": 0}
        groups = (run["verdicts"].get(verdict, none) for verdict in _VERDICTS)
        return [
            f"{timings['loading'] + timings['original']:.1f}",
            *(f"{group['count']} in {group['seconds']:.0f} s" for group in groups),
            f"{timings['verification']:.1f}",
            f"{run['busy']:.0f}%",
        ]

    headings = ("Case", "loading and original s", *_VERDICTS, "verification s", "cores busy")
    return table(headings, ([f"`{name}`", *cells(run)] for name, run in runs.items()))


def _as_small_after(row: dict) -> float:
    """The seconds until `reduce` had no more nodes and no more bytes than Polygraphy has at its end."""
    ours, theirs = row["reduce"], row["polygraphy"]
    small = (
        step["seconds"]
        for step in ours.get("steps", ())
        if all(step[key] <= theirs.get(key, math.inf) for key in ("nodes", "bytes"))
    )
    return next(small, ours["seconds"])


def _against_polygraphy(rows: dict[str, dict]) -> list[str]:
    if not rows:
        return []
    cells = [
        [
            f"`{name}`",
            *_cells(row["polygraphy"]),
            f"{_as_small_after(row):.1f}",
            f"{row['reduce']['seconds']:.1f}",
        ]
        for name, row in rows.items()
    ]
    to_the_end = [row["polygraphy"]["seconds"] / row["reduce"]["seconds"] for row in rows.values()]
    as_small = [row["polygraphy"]["seconds"] / _as_small_after(row) for row in rows.values()]
    return [
        table(
            ("Case", "Polygraphy: nodes", *_COLUMNS[1:], "reduce: as small after s", "done after s"), cells
        ),
        f"Times as fast as Polygraphy: {_spread(to_the_end)} to the end, "
        f"and {_spread(as_small)} to as small a result.",
    ]


def _against_earlier(rows: dict[str, dict]) -> list[str]:
    cells = [
        [
            f"`{name}`",
            *(f"{row[side].get('nodes')} in {row[side]['seconds']:.1f} s" for side in ("earlier", "reduce")),
        ]
        for name, row in rows.items()
    ]
    if not rows:
        return []
    shares = [row["reduce"]["seconds"] / row["earlier"]["seconds"] for row in rows.values()]
    return [
        table(("Case", "Earlier: nodes", "Now: nodes"), cells),
        f"The cases take {statistics.geometric_mean(shares):.2f} of the earlier time (geometric mean).",
    ]


def chart(rows: dict[str, dict]) -> str:
    """Seconds on a logarithmic axis, with the nodes left at the end of each bar."""
    both = {name: row for name, row in rows.items() if "polygraphy" in row}
    left, scale, top, step = 150, 170, 40, 38
    bottom = top + step * len(both)
    shapes = [f'<rect width="820" height="{bottom + 30}" fill="#fff"/>']
    for seconds in (1, 10, 100, 600):
        x = left + scale * math.log10(seconds)
        shapes.append(f'<path d="M{x:.0f} {top - 4}V{bottom}" stroke="#ddd"/>')
        shapes.append(f'<text x="{x:.0f}" y="{bottom + 16}" text-anchor="middle">{seconds} s</text>')
    for offset, (tool, label, colour) in enumerate(
        (("reduce", "reduce", "#1f6feb"), ("polygraphy", "Polygraphy", "#c9791c"))
    ):
        shapes.append(f'<rect x="{left + 100 * offset}" y="12" width="12" height="12" fill="{colour}"/>')
        shapes.append(f'<text x="{left + 100 * offset + 17}" y="22">{label}</text>')
        for index, row in enumerate(both.values()):
            run, y = row[tool], top + step * index + 15 * offset
            width = scale * math.log10(max(run["seconds"], 1.1))
            left_over = f"{run['nodes']} node{'s' * (run['nodes'] != 1)}" if "nodes" in run else "no result"
            shapes.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="13" fill="{colour}"/>')
            shapes.append(
                f'<text x="{left + width + 5:.0f}" y="{y + 11}">{run["seconds"]:.0f} s, {left_over}</text>'
            )
    shapes += (
        f'<text x="{left - 8}" y="{top + step * i + 18}" text-anchor="end">{name}</text>'
        for i, name in enumerate(both)
    )
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {bottom + 30}" font-family="sans-serif" '
        'font-size="12">'
    )
    return "\n".join([head, *shapes, "</svg>", ""])
