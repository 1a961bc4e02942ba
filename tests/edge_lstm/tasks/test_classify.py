import json

import numpy as np
import pandas as pd
import pytest

import edge_lstm
from benchmarks.classifiers import remembered_bit

QUICK = {"task": "classify", "hidden": 10, "updates": 400}
PERIODS = {"run": 3, "walk": 8, "=sit": 40}


def motions(count, seed):
    rng = np.random.default_rng(seed)
    labels = np.resize(list(PERIODS), count)
    times = (np.arange(rng.integers(20, 35))[:, None] + rng.uniform(0, 40) for _ in labels)
    return [
        (np.sin(t * 2 * np.pi / PERIODS[x] + [0, 1]) + rng.normal(0, 0.1, (len(t), 2))).round(3)
        for t, x in zip(times, labels, strict=True)
    ], labels


def table(sequences, labels):
    frames = (
        pd.DataFrame(s, columns=["x", "y"]).assign(label=x, sequence_id=k)
        for k, (s, x) in enumerate(zip(sequences, labels, strict=True))
    )
    return pd.concat(frames, ignore_index=True)


def test_arrays_a_csv_and_a_ts_file_give_the_same_model(tmp_path):
    sequences, labels = motions(60, 0)
    table(sequences, labels).to_csv(tmp_path / "m.csv", index=False)
    lines = (
        ":".join([*(",".join(map(str, channel)) for channel in s.T), x])
        for s, x in zip(sequences, labels, strict=True)
    )
    (tmp_path / "m.ts").write_text(
        "# about\n@classLabel true run walk =sit\n@data\n" + "\n".join(lines)
    )
    models = [
        edge_lstm.train(data, split=(70, 10, 20), **QUICK)
        for data in ((sequences, labels), tmp_path / "m.csv", tmp_path / "m.ts")
    ]
    assert len({model.graph().digest for model in models}) == 1
    assert edge_lstm.compare(models[1], tmp_path / "m.csv")["scored"] == 12
    report = edge_lstm.compare(models[0], motions(90, 1))
    assert report["int8"]["accuracy"] >= 0.97
    assert np.sum(report["int8"]["confusion"], axis=1).tolist() == [30, 30, 30]


@pytest.mark.parametrize("with_ids", [True, False])
def test_it_follows_a_stream_whose_class_changes(with_ids, cli, tmp_path):
    table(*motions(90, 0)).drop(columns=[] if with_ids else ["sequence_id"]).to_csv(
        tmp_path / "m.csv", index=False
    )
    (later := table(*motions(30, 1))).drop(columns=["sequence_id", "label"]).to_csv(
        tmp_path / "later.csv", index=False
    )
    assert (
        cli("train", "m.csv", "--task", "classify", "--target", "label", "--updates", 240)[0] == 0
    )
    lines = list(map(json.loads, cli("stream", "m.elstm", "later.csv")[1].splitlines()))
    assert (
        np.mean(
            [
                lines[k]["label"] == later["label"][k]
                for k in later.groupby("sequence_id").tail(1).index
            ]
        )
        >= 0.9
    )
    assert all(sum(line["probabilities"].values()) == pytest.approx(1) for line in lines)
    assert all(
        line["probabilities"][line["label"]] == max(line["probabilities"].values())
        for line in lines
    )
    assert "\n'=sit," in cli("stream", "m.elstm", "later.csv", "--format", "csv")[1]


def test_a_bit_is_remembered_for_60_steps():
    model = edge_lstm.train(remembered_bit(0, 300), task="classify", hidden=16, updates=300)
    assert edge_lstm.compare(model, remembered_bit(1, 1000))["int8"]["accuracy"] >= 0.999
