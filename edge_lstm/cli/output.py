"""Tables, JSON and progress."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from edge_lstm.tasks import task_named


def printable(text: str) -> str:
    """One line, in which a name from a file cannot steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_json(report: Mapping[str, Any]) -> None:
    print(json.dumps(report, indent=2))


def print_table(rows: Sequence[Sequence[object]], *, text_columns: int = 1) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    header, *body = ([printable(str(cell)) for cell in row] for row in rows)
    columns = (
        Column(title, justify="left" if k < text_columns else "right")
        for k, title in enumerate(header)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in body:
        table.add_row(*row)
    Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000
    ).print(table)


def print_comparison(report: Mapping[str, Any]) -> None:
    from edge_lstm.evaluate.summaries import metric_rows, saturated

    print(f"{report['scored']:,} results scored, on the {report['part']}")
    print_table(metric_rows(report))
    for table in task_named(report["task"]).tables(report):
        print()
        print_table(table)
    agreement = f"; they agree on {report['agreement']:.2%}" if "agreement" in report else ""
    print(f"int8 against float: {report['loss']:+.2%} loss{agreement}")
    print(saturated(report) or "nothing saturates in int8")


@contextmanager
def progress(updates: int) -> Iterator[Callable[[int, float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task("training", total=updates)
        yield lambda update, loss: bar.update(
            task, completed=update, description=f"training, validation loss {loss:.4f}"
        )
        bar.update(task, completed=updates)
