"""The options that `train` and `search` share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edge_lstm.cli import options as o
from edge_lstm.cli.groups import Group
from edge_lstm.cli.options import fraction
from edge_lstm.cli.reading import Reading
from edge_lstm.cli.threshold import Budget
from edge_lstm.training.settings import Settings

Horizon = Annotated[
    str, Option(metavar="STEPS|SPAN", help="How far ahead to forecast, such as 24 or 6h.")
]
Known = Annotated[
    list[str] | None,
    Option(metavar="COL", help="An input whose coming values you will have; repeatable."),
]
Every = Annotated[
    str | None,
    Option(metavar="SPAN", help="Resample to this period, such as 15min. [default: the log's]"),
]
ShareChannels = Annotated[
    bool | None,
    Option(
        "--share-channels/--join-channels",
        help="Whether all targets use the same weights. [default: try both]",
    ),
]
Interval = Annotated[
    float,
    Option(parser=fraction, metavar="SHARE", help="Add bounds that cover this share, such as 0.9."),
]
Season = Annotated[
    int | None, Option(help="Steps in a cycle; 0 for none. [default: found from the data]")
]
Split = Annotated[
    str | None, Option(help="Shares for training, validation and test. [default: 70,10,20]")
]
Seed = Annotated[int, Option(help="The same seed gives the same model.")]
GroupBy = Annotated[
    str | None, Option(metavar="COL", help="Treat each value of this column as a device.")
]
Shared = Annotated[bool, Option("--shared", help="One model for all devices, runs or recordings.")]
WorkerCount = Annotated[
    int | None, Option("--workers", min=1, help="Models to train at once. [default: one per core]")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Train on this Dask cluster.")]

Sequence = Annotated[
    str | None,
    Option(metavar="COL", help="For classify and regress: the column of sequence or run ids."),
]


def _settings(
    task: Annotated[str, Option(help=o.TASK_CHOICES)] = Settings.task,
    horizon: Horizon = str(Settings.horizon),
    share_channels: ShareChannels = None,
    interval: Interval = Settings.interval,
    season: Season = None,
    budget: Budget = None,
    false_alarm_rate: o.FalseAlarmRate = Settings.false_alarm_rate,
    split: Split = None,
    max_loss: o.MaxLoss = Settings.max_loss,
    seed: Seed = Settings.seed,
) -> Settings:
    return Settings(
        task=task,
        horizon=int(horizon) if horizon.removeprefix("-").isdecimal() else horizon,
        share_channels=share_channels,
        interval=interval,
        season=season,
        budget=budget,
        false_alarm_rate=false_alarm_rate,
        split=o.numbers(split) if split else None,
        max_loss=max_loss,
        seed=seed,
    )


def _training(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A log, or a folder with one for each device.")
    ],
    target: o.Targets = None,
    inputs: o.Inputs = None,
    sequence: Sequence = None,
    known: Known = None,
    every: Every = None,
    *,
    settings: Annotated[Settings, Group(_settings)],
    group_by: GroupBy = None,
    shared: Shared = False,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    read: Reading,
) -> Any:
    from edge_lstm.build.train import Cluster, Training
    from edge_lstm.data.spans import seconds_in
    from edge_lstm.tasks.job import Columns, as_names

    columns = Columns(
        as_names(target),
        as_names(inputs),
        sequence,
        read,
        as_names(known),
        None if every is None else seconds_in(every),
    )
    return Training(data, columns, settings, group_by, shared, Cluster(workers, scheduler))


# A `build.train.Training`, which is not imported above because that would load torch.
TrainingOptions = Annotated[Any, Group(_training)]
