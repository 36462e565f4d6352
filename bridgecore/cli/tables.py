"""Scores as text."""

from bridgecore.metrics.catalogue import METRICS


def print_scores(rows: dict[str, dict[str, float]], unavailable: dict[str, str]) -> None:
    """A table of named rows, then each metric's protocol."""
    used = {
        name: each for name, each in METRICS.items() if any(name in row for row in rows.values())
    }
    lines = [["", *(metric.title for metric in used.values())]]
    for label, row in rows.items():
        lines.append(
            [label, *(format(row[n], m.digits) if n in row else "" for n, m in used.items())]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print()
    for label, *cells in lines:
        print("  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())
    print()
    for metric in used.values():
        print(f"{metric.title}: {metric.protocol}")
    for name, cause in unavailable.items():
        print(f"{METRICS[name].title}: unavailable: {cause}")
