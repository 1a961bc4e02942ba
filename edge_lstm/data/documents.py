"""A JSON file that is one document, such as Edge Impulse's, as the lines of the table in it."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from firmware_ref import EdgeLstmError

MAX_DOCUMENT_BYTES = 256 << 20
_OPENING = re.compile(rb"[\[{\s]+$|\[[\[\s]*\{|\{.*\[\s*$")


def is_document(path: Path) -> bool:
    """As against one message to a line."""
    if not path.is_file():  # a pipe can be read only once
        return False
    with suppress(OSError), path.open("rb") as file:
        first, _, rest = file.read(1 << 16).removeprefix(codecs.BOM_UTF8).strip().partition(b"\n")
        if not rest:
            return first.startswith((b"{", b"[")) and b"[" in first
        return bool(_OPENING.match(first)) and not first.rstrip().endswith((b"}", b"]"))
    return False


def document_lines(path: Path) -> Iterator[list[str]]:
    """Its longest list is the body: of messages, of rows, or one of several columns."""
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ValueError(
                f"it is past the limit of {MAX_DOCUMENT_BYTES >> 20} MB for one document"
            )
        found = _lists(json.loads(path.read_bytes()), {})
        body, parent = max(found, key=lambda pair: len(pair[0]), default=([], {}))
    except (OSError, ValueError, RecursionError) as error:
        raise EdgeLstmError(f"cannot read {path}: {error}") from error
    if not body or isinstance(body[0], dict):
        yield list(map(json.dumps, body))
        return
    titles = parent.get("sensors") or parent.get("columns") or []
    titles = [title.get("name") if isinstance(title, dict) else title for title in titles]
    rows = [row if isinstance(row, list) else [row] for row in body]
    if not titles and parent and not isinstance(body[0], list):
        titles = [k for k, v in parent.items() if isinstance(v, list) and len(v) == len(body)]
        rows = [list(row) for row in zip(*map(parent.get, titles), strict=True)]
    if titles and isinstance(interval := parent.get("interval_ms"), int | float):
        titles, rows = [*titles, "time (ms)"], [[*row, k * interval] for k, row in enumerate(rows)]
    yield list(map(tab_separated, [titles, *rows]))


def tab_separated(cells: Iterable[Any]) -> str:
    return "\t".join(" ".join(str("" if cell is None else cell).split()) for cell in cells)


def _lists(item: Any, parent: dict[str, Any]) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Each list, with the object that it is in."""
    if isinstance(item, dict):
        for member in item.values():
            yield from _lists(member, item)
    elif isinstance(item, list) and item:
        if all(isinstance(m, list) and m and isinstance(m[0], dict) for m in item):
            item = [message for member in item for message in member]  # a list for each sensor
        yield item, parent
        if len(item) < 10:
            for member in item:
                yield from _lists(member, {})
