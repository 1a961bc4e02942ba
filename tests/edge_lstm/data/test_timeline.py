import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edge_lstm
from edge_lstm.data.columns import Records
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.timeline import Cadence, Timeline
from tests.tools import ROOT

TEN = Cadence(10.0, fill=True)


def records(seconds, values=None):
    values = np.arange(len(seconds)) if values is None else values
    return Records(np.float32(values).reshape(-1, 1), np.array(seconds, float))


def test_jitter_gaps_repeats_late_readings_and_jumps():
    seconds = [0, 11, 19, 50, 50, 50, 40, 60, 5000, 100]
    steps = Timeline(TEN).steps(records(seconds, [1, 2, 3, 4, 4, 5, 6, 7, 8, 9]))
    np.testing.assert_array_equal(steps.readings[:, 0], [1, 2, 3, np.nan, np.nan, 4, 5, 6, 7, 8, 9])
    assert steps.of_row.tolist() == [0, 1, 2, 5, 5, 6, 7, 8, 9, 10]
    assert steps.resets.tolist() == [9, 10]


def test_the_period_is_found_and_uneven_or_coarse_clocks_are_not_filled():
    rng = np.random.default_rng(0)
    assert Cadence.of(records(np.cumsum(rng.choice([9, 10, 10, 11, 20], 500)))) == TEN
    assert not Cadence.of(records(np.cumsum(rng.exponential(10, 500)))).fill
    assert Cadence.of(records(np.arange(500) // 10)) == Cadence()


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.sampled_from([10, 10, 0, 9, 35, -10, -500, 5000]), min_size=2, max_size=20),
    st.integers(1, 19),
)
def test_blocks_can_be_cut_anywhere(gaps, cut):
    log = records(np.cumsum(gaps), np.arange(len(gaps)) // 2)
    whole, timeline = Timeline(TEN).steps(log), Timeline(TEN)
    first, second = timeline.steps(log[:cut]), timeline.steps(log[cut:])
    np.testing.assert_array_equal(whole.readings, np.vstack([first.readings, second.readings]))
    assert whole.resets.tolist() == [*first.resets, *(second.resets + len(first))]


@pytest.mark.parametrize(
    ("title", "first", "step"),
    [("Time (min)", 0, 5), ("timestamp", 0, 10), ("date", 45000, 0.25), ("date", 20250101, 1)],
)
def test_a_version_1_model_reads_a_numeric_clock_as_it_was_trained(title, first, step):
    """It took these for seconds, so its period is the raw step."""
    model = edge_lstm.load(ROOT / "tests" / "stored" / "forecast.elstm")
    model = model.noting(cadence={"period": step, "fill": True})
    times = first + step * np.array([0, 1, 2, 4, 5, 6])
    frame = pd.DataFrame({title: times, **dict.fromkeys(model.inputs, np.sin(np.arange(6)))})
    assert Series.for_model(model, frame, ReadOptions()).steps.of_row.tolist() == [0, 1, 2, 4, 5, 6]


def test_a_guessed_unit_of_time_stays_with_the_model():
    frame = pd.DataFrame({"timestamp": 20 * np.arange(200), "x": np.sin(np.arange(200))})
    model = edge_lstm.train(frame, hidden=2, updates=0)
    assert Series.for_model(model, frame[:12:3], ReadOptions()).steps.of_row.tolist() == [
        0,
        3,
        6,
        9,
    ]
