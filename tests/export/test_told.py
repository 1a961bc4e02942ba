"""Every engine and export can be told the time and what is coming, and gives the same bits."""

import copy
import ctypes

import numpy as np
import pandas as pd
import pytest

from edge_lstm.engines import ENGINES, open_stream
from firmware_ref import EdgeLstmError
from firmware_ref.stream import NumpyStream
from tests.export.test_c_interface import Library
from tests.random_models import calm_readings, hostile_readings, random_forecaster

ROWS = 60
PERIODS = np.cumsum(np.where(np.arange(ROWS) % 17 == 9, 3, 1))
TIMES = pd.Timestamp("2025-01-03 01:30") + pd.to_timedelta(6 * PERIODS, "h")
PLAN = np.where(np.arange(ROWS + 9) % 11 == 4, np.nan, calm_readings(ROWS + 9, seed=5)[:, 0])


@pytest.fixture(scope="module", params=[False, True], ids=["joined", "shared"])
def case(request):
    model, readings = random_forecaster(shared=request.param), hostile_readings(ROWS, 3)
    return model, readings, model.stream("numpy").run(readings, time=TIMES, known={"x1": PLAN})


def test_the_time_and_the_coming_values_each_matter(case):
    model, readings, wanted = case
    for told in (
        {"time": TIMES},
        {"known": {"x1": PLAN}},
        {"time": TIMES + pd.Timedelta("6h"), "known": {"x1": PLAN}},
    ):
        assert (model.stream("numpy").run(readings, **told) != wanted).mean() > 0.3


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_by_step_and_by_run_with_a_restart_between(case, engine, tmp_path):
    model, readings, wanted = case
    stream = model.stream(engine)
    found = [stream.step(readings[k], time=TIMES[k], known={"x1": PLAN[k + 1 :]}) for k in range(9)]
    stream.save_state(tmp_path / "state")
    (stream := model.stream(engine)).load_state(tmp_path / "state")
    rest = copy.copy(stream).run(readings[9:], time=TIMES[9:], known={"x1": PLAN[9:]})
    assert np.vstack([found, rest]).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("form", [pd.Timestamp, pd.Timestamp.to_datetime64, pd.Timestamp.isoformat])
def test_single_native_steps_take_a_short_cut_to_the_same_answers(case, form):
    model, readings, _ = case
    stream, times = model.stream("native"), TIMES.insert(30, TIMES[29])[:ROWS]
    readings = np.insert(readings, 30, readings[29], axis=0)[:ROWS]
    found = [stream.step(row, time=form(time)) for row, time in zip(readings, times, strict=True)]
    assert np.array(found).tobytes() == model.stream("numpy").run(readings, time=times).tobytes()


def test_the_c(case, tmp_path):
    model, readings, wanted = case
    library, found, size = Library(model, tmp_path), [], ctypes.c_size_t
    for k, time in enumerate(TIMES):
        library.c.m_skip(library.state, int(np.diff(PERIODS, prepend=0)[k]) - 1)
        library.c.m_set_time(
            library.state, time.isoweekday() % 7, time.hour, time.minute, time.second
        )
        coming = np.float32(PLAN[k + 1 :])
        assert library.c.m_set_coming(library.state, size(1), coming.ctypes, size(len(coming))) == 0
        found.append(library.run(readings[k : k + 1]))
    assert np.vstack(found).tobytes() == wanted.tobytes()
    assert library.c.m_set_coming(library.state, size(0), coming.ctypes, size(1)) == 1


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_many_streams(case, engine):
    model, readings, wanted = case
    streams = model.streams(2, engine)
    for k in range(9):
        times, known = [TIMES[k], TIMES[k] + pd.Timedelta("1D")], {"x1": PLAN[k + 1 :]}
        found = streams.step(readings[[k, k]], time=times, known=known)
        assert found[0].tobytes() == wanted[k].tobytes() != found[1].tobytes()


def test_told_once_the_clock_runs_on_and_the_coming_values_last(case):
    model, readings, _ = case
    times, plan = TIMES[0] + pd.to_timedelta(6 * np.arange(ROWS), "h"), PLAN[:6]
    stream = model.stream()
    found = [
        stream.step(readings[0], time=times[0], known={"x1": plan[1:]}),
        *map(stream.step, readings[1:]),
    ]
    wanted = model.stream().run(readings, time=times, known={"x1": plan})
    assert np.array(found).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_the_position_in_a_season_is_that_of_the_clock(precision):
    model = random_forecaster()
    graph, seconds = model.graph(precision), np.random.default_rng(0).integers(0, 7 * 86400, 500)
    told = {"clock": np.float32([seconds, np.ones(500)]).T}
    after = next(state.after for state in graph.states if state.name == "phases")
    (phases,) = NumpyStream(graph).watch(calm_readings(500, 3), [after], told)
    assert (phases[:, 0] - 1).tolist() == (np.rint(seconds / 21600 - 0.25) % 4).tolist()


@pytest.mark.parametrize(
    ("told", "cause"),
    [
        ({"time": "noon"}, "a time must be"),
        ({"time": [1, 2]}, "1 row.* but 2 time"),
        ({"known": {"x9": [1]}}, "the known inputs are"),
        ({"known": [1, 2]}, "goes by name"),
    ],
)
def test_what_cannot_be_told_is_refused_and_changes_nothing(case, told, cause):
    stream = case[0].stream()
    with pytest.raises(EdgeLstmError, match=cause):
        stream.step([1, 2, 3], **told)
    assert not any(array.any() for array in stream.state.values())


def test_a_graph_in_training_has_no_signature_and_still_compiles(case):
    model, readings, _ = case
    found = open_stream(model.integer_graph, "native").run(readings)
    assert found.tobytes() == model.stream("numpy").run(readings).tobytes()
