"""The benchmark's rows as Markdown tables and as a chart."""

import math
import statistics

from reducer.system.text import human_bytes

_PARTS = ("loading", "original", "search", "verification", "pass_test")


def table(headings, rows) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _cells(run: dict, stock: float | None) -> list[str]:
    size = [str(run["nodes"]), human_bytes(run["bytes"])] if "nodes" in run else ["no result", ""]
    return [
        *size,
        str(run.get("probes", "")),
        f"{run['seconds']:.1f}",
        f"{run['seconds'] / stock:.1f}" if stock else "",
    ]


def markdown(rows: dict[str, dict]) -> str:
    columns = ("nodes", "bytes", "probes", "s", "x stock")
    both = {name: row for name, row in rows.items() if "polygraphy" in row}
    parts = [
        table(
            (
                "Case",
                "Stock s",
                *(f"reduce: {columns[0]}", *columns[1:]),
                *(f"Polygraphy: {columns[0]}", *columns[1:]),
            ),
            [
                [
                    f"`{name}`",
                    f"{row['stock']:.1f}",
                    *_cells(row["reduce"], row["stock"]),
                    *_cells(row["polygraphy"], row["stock"]),
                ]
                for name, row in both.items()
            ],
        ),
        table(
            ("Case", "Known smallest", *columns[:-1], *(f"{part} s" for part in _PARTS), "Checks missed"),
            [
                [f"`{name}`", str(row["target"]), *_cells(row["reduce"], None)[:-1]]
                + [f"{row['reduce'].get('timings', {}).get(part, 0):.1f}" for part in _PARTS]
                + [row["reduce"]["problem"] or "none"]
                for name, row in rows.items()
            ],
        ),
    ]
    if ratios := [
        row["polygraphy"]["seconds"] / row["reduce"]["seconds"] for row in both.values() if row["full_size"]
    ]:
        parts.append(
            f"On the full-size models `reduce` is {statistics.geometric_mean(ratios):.1f} times as fast as "
            "Polygraphy "
            f"(geometric mean; from {min(ratios):.1f} to {max(ratios):.1f})."
        )
    parts += _against_earlier({name: row for name, row in rows.items() if "nodes" in row.get("earlier", ())})
    return "\n\n".join(parts[not both :]) + "\n"


def _against_earlier(rows: dict[str, dict]) -> list[str]:
    cells = [
        [
            f"`{name}`",
            *(f"{row[side].get('nodes')} in {row[side]['seconds']:.1f} s" for side in ("earlier", "reduce")),
        ]
        for name, row in rows.items()
    ]
    groups = {
        "compile cases of several nodes": lambda row: (
            row["stage"] == "compilation" and row["earlier"]["nodes"] > 1
        ),
        "numerics cases": lambda row: row["stage"] == "numerics",
    }
    lines = [table(("Case", "Earlier: nodes", "Now: nodes"), cells)] if rows else []
    for name, is_in in groups.items():
        if shares := [
            row["reduce"]["seconds"] / row["earlier"]["seconds"] for row in filter(is_in, rows.values())
        ]:
            lines.append(f"The {name} take {statistics.geometric_mean(shares):.2f} of the earlier time.")
    return lines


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
