"""The options that say how to read a log, for every command that takes one."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from edge_lstm.cli.groups import Group
from edge_lstm.data.options import ReadOptions


def _read_options(
    time: Annotated[
        str | None,
        Option(
            "--time",
            metavar="COL[:UNIT]",
            help="The time column and its unit; 'none' makes each row one step.",
        ),
    ] = None,
    separator: Annotated[str | None, Option(help="The field separator, if it is misread.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, if it is ambiguous.")] = None,
    day_first: Annotated[
        bool | None,
        Option("--day-first/--month-first", help="The order of dates, if it is ambiguous."),
    ] = None,
    missing: Annotated[
        float | None,
        Option(metavar="NUMBER", help="What the logger writes for no reading; nan for nothing."),
    ] = None,
    timezone: Annotated[
        str | None,
        Option(metavar="ZONE", help="The local time for stamps in UTC, such as Europe/Berlin."),
    ] = None,
) -> ReadOptions:
    return ReadOptions(time, separator, decimal, day_first, missing, timezone)


Reading = Annotated[ReadOptions, Group(_read_options)]
