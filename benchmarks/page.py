"""Writes docs/benchmarks.md and its charts from every machine's file in benchmarks/results."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from benchmarks.common import RESULTS, ROOT, Row, markdown
from edge_lstm.tasks.plotting import drawing

DOCS = ROOT / "docs"


def _machines() -> list[dict[str, Any]]:
    return [
        {"tables": {}} | json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))
    ]


def _name(machine: dict[str, Any]) -> str:
    return "{cpu}, {isa}, {cores} cores".format(**machine["machine"])


def table(name: str) -> str:
    found = [
        f"{_name(m)}:\n\n{markdown(m['tables'][name])}" for m in _machines() if name in m["tables"]
    ]
    return "\n\n".join(found) or "Not measured."


def bench_table() -> str:
    """The rows that owners of boards add with `edge-lstm bench --json`."""
    rows = [
        {"machine": _name(m), "engine": engine, **figures}
        for m in _machines()
        for engine, figures in m.get("engines", {}).items()
    ]
    return markdown(rows) if rows else "Not measured."


def chart(name: str, unit: str) -> str:
    rows: list[Row] = next((m["tables"][name] for m in _machines() if name in m["tables"]), [])
    if not rows:
        return ""
    drawn: list[str] = []
    with drawing(drawn, len(rows), 2.4) as panels:
        for axes, row in zip(np.atleast_1d(panels), rows, strict=True):
            times = {k: v for k, v in row.items() if k != "model" and "/" not in k}
            axes.barh(
                list(times),
                list(times.values()),
                color=[
                    "#e8710a" if k.startswith(("int8", "float32")) else "#9aa0a6" for k in times
                ],
            )
            axes.set(title=row["model"], xlabel=unit)
            axes.tick_params(labelleft=row is rows[0])
    (DOCS / f"{name}.svg").write_text(drawn[0])
    return f"![{unit} beside the peers]({name}.svg)"


def main() -> None:
    template = jinja2.Template(
        Path(__file__).with_name("page.md.jinja").read_text(), keep_trailing_newline=True
    )
    (DOCS / "benchmarks.md").write_text(
        template.render(table=table, chart=chart, bench_table=bench_table)
    )


if __name__ == "__main__":
    main()
