"""The layers and cell forms of imported models give one answer everywhere too."""

import numpy as np
import pytest

import edge_lstm
from edge_lstm.deploy.verification import Reference
from tests.export.emulated import differences
from tests.export.runtimes import RUNTIMES
from tests.export.test_parity import in_c, in_runtime
from tests.random_imports import IMPORTS, INPUTS
from tests.random_models import calm_readings, hostile_readings

READINGS = hostile_readings(120, INPUTS)


@pytest.mark.parametrize("name", IMPORTS)
def test_every_engine_and_export_is_exact(name, tmp_path):
    model = IMPORTS[name]()
    reference = Reference.of(model.graph(), READINGS)
    found = {runtime: in_runtime(runtime, reference, tmp_path) for runtime in RUNTIMES}
    found["portable"] = in_c("portable", reference, tmp_path, flags=["-O1"])
    found |= {engine: reference.in_stream(model.stream(engine)) for engine in ("native", "torch")}
    found["cortex-m4"] = differences("cortex-m4", model.graph(), READINGS, tmp_path)
    assert found == dict.fromkeys(found, 0)


@pytest.mark.parametrize("name", [name for name in IMPORTS if name != "autoencoder"])
def test_float_exports_match_and_int8_is_close_and_both_are_stored(name, tmp_path):
    model, calm = IMPORTS[name](), calm_readings(100, INPUTS)
    reference = Reference.of(model.graph("float32"), calm)
    found = {r: in_runtime(r, reference, tmp_path) for r in ("onnxruntime", "ai_edge_litert")}
    found["portable"] = in_c("portable", reference, tmp_path, flags=["-O0"])
    assert found == dict.fromkeys(found, 0)
    model.save(tmp_path / "m.elstm")
    loaded = edge_lstm.load(tmp_path / "m.elstm")
    assert (
        loaded.network.trace().graph.digest == loaded.float_graph.digest == model.float_graph.digest
    )
    error = np.abs(loaded.stream("numpy").run(calm) - reference.results).max()
    assert error < 0.05 * np.ptp(reference.results)
