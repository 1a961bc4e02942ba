import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_ref.cadence import Cadence
from firmware_ref.timeline import Timeline
from firmware_ref.track import Track
from tests.random_models import calm_readings, random_forecaster

TEN = Cadence(10.0, fill=True)
HELD = Cadence(10.0, fill=True, average=True, hold=1000)
NAN = np.nan


def laid(cadence, seconds, values=None, markers=None):
    values = np.arange(len(seconds)) if values is None else values
    return Timeline(cadence, markers).lay(
        np.array(values, float)[:, None], np.array(seconds, float)
    )


def assert_steps(found, readings, of_row, resets=()):
    np.testing.assert_array_equal(found.steps.readings[:, 0], readings)
    assert (found.steps.of_row.tolist(), found.steps.resets.tolist()) == (of_row, list(resets))


def test_jitter_gaps_repeats_late_readings_and_jumps():
    found = laid(
        TEN, [0, 11, 19, 50, 50, 50, 40, 60, 5000, 5010, 4000], [1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10]
    )
    assert_steps(
        found,
        [1, 2, 3, NAN, NAN, 4, 5, 6, 7, 8, 9, 10],
        [0, 1, 2, 5, 5, 6, 7, 8, 9, 10, 11],
        [9, 11],
    )


@pytest.mark.parametrize("wild", [-1e9, -200, 300, 1e9])
def test_one_wild_stamp_is_one_step(wild):
    assert_steps(laid(TEN, [0, 10, wild, 30, 40]), range(5), [0, 1, 2, 3, 4])


def test_a_faster_feed_is_sampled_on_the_grid_and_a_slower_one_interpolated():
    assert_steps(laid(TEN, np.arange(2, 32, 2)), [0, 4, 9, 14], [0] * 4 + [1] * 5 + [2] * 5 + [3])
    slower = laid(TEN, np.arange(6) * 20)
    assert_steps(slower, [0, NAN, 1, NAN, 2, NAN, 3, 3.5, 4, 4.5, 5], [0, 2, 4, 6, 8, 10])
    assert slower.guessed.tolist() == [7, 9]


def test_an_uneven_log_is_averaged_without_its_markers_and_held():
    found = laid(HELD, [0, 2, 4, 6, 10, 13, 52], [1, 2, -200, 4, 6, 7, 9], np.float32([[-200]]))
    assert_steps(found, [1, 4, 7, 7, 7, 9], [0, 0, 0, 0, 1, 1, 5])


@pytest.mark.parametrize("cadence", [TEN, HELD])
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(
        st.sampled_from([10, 10, 10, 0, 9, 3, 3, 20, 20, 35, -10, -500, 5000]),
        min_size=2,
        max_size=20,
    ),
    st.integers(1, 19),
)
def test_blocks_can_be_cut_anywhere_and_resumed_from_json(cadence, gaps, cut):
    seconds, values = np.cumsum(gaps, dtype=float), np.arange(len(gaps))[:, None] // 2 * 1.0
    whole, first, second = (
        Timeline(cadence).lay(values, seconds),
        Timeline(cadence),
        Timeline(cadence),
    )
    early = first.lay(values[:cut], seconds[:cut])
    second.restore(json.loads(json.dumps(first.to_json())))
    late = second.lay(values[cut:], seconds[cut:])
    kept = early.steps.between(0, early.doubtful_from if late.takes_back else len(early.steps))
    np.testing.assert_array_equal(
        whole.steps.readings, np.vstack([kept.readings, late.steps.readings])
    )
    assert whole.steps.resets.tolist() == [*kept.resets, *(late.steps.resets + len(kept))]


@pytest.mark.parametrize("wild", [-2e8, -1e6, 1e6, 2e8])
def test_a_live_wild_stamp_is_taken_back_even_across_a_restart(wild):
    model, readings = random_forecaster(), calm_readings(40, 3)
    seconds = 1.7e9 + 6 * 3600 * np.arange(40)
    wanted = model.stream("numpy").run(readings, time=seconds)
    seconds[20] += wild
    stream, saved, found = model.stream("numpy"), None, []
    for row in range(40):
        track = Track(model.graph().signature)
        if saved:
            track.restore(json.loads(saved))
        found.append(
            track.advance(stream, readings[[row]], (seconds[[row]], np.zeros(1))).results[0]
        )
        saved = json.dumps(track.to_json())
    assert np.array(found)[21:].tobytes() == wanted[21:].tobytes()
