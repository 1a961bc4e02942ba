import io
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import firmware_ref
from firmware_ref import EdgeLstmError
from firmware_ref.network import Network
from tests.random_models import TASKS, calm_readings, hostile_readings, random_model
from tests.tools import ROOT, old_python, run


@pytest.mark.parametrize("task", TASKS)
def test_a_model_comes_back_whole(task, tmp_path):
    model, readings = TASKS[task]("peephole"), hostile_readings(50, 3)
    model.save(tmp_path / "m.elstm")
    loaded = firmware_ref.load(tmp_path / "m.elstm")
    assert loaded.to_bytes() == model.to_bytes()
    for precision in ("int8", "float32"):
        wanted = model.stream("numpy", precision=precision).run(readings)
        assert loaded.stream(precision=precision).run(readings).tobytes() == wanted.tobytes()


STORED = ROOT / "tests" / "stored"
# As the first release traced them. If a head or a layer must change, keep the old one for these.
FLOAT_TWINS_OF_VERSION_1 = {
    "forecast": "a6eeb63a2d9e3f0c597bb3932bb5a6c0",
    "anomaly": "cc959ebb13e59509b56a4b6d39d5f770",
    "classify": "8c589346b90f9ed568581d8e955ec79c",
    "window": "127a1f9f9e84d758be5b70033bd37043",
}


@pytest.mark.parametrize(("task", "digest"), FLOAT_TWINS_OF_VERSION_1.items())
def test_version_1_gets_the_float_twin_that_it_had(task, digest):
    assert firmware_ref.load(STORED / f"{task}.elstm").graph("float32").digest == digest


@pytest.mark.parametrize("task", [*FLOAT_TWINS_OF_VERSION_1, "regress", "meter"])
def test_files_of_each_format_version_still_give_their_answers(task):
    """Never regenerate these: they stand for what users have stored."""
    model, known = firmware_ref.load(STORED / f"{task}.elstm"), np.load(STORED / f"{task}.npz")
    stream = model.stream()
    stream.load_state(STORED / f"{task}.state")
    assert stream.run(known["readings"]).tobytes() == known["int8"].tobytes()
    np.testing.assert_allclose(
        model.stream(precision="float32").run(known["readings"]), known["float32"], atol=1e-3
    )


@pytest.mark.parametrize("task", TASKS)
def test_a_saved_model_does_not_depend_on_how_layers_and_heads_are_traced(task, monkeypatch):
    model = TASKS[task]("lstm")
    monkeypatch.delattr(Network, "trace")
    loaded = firmware_ref.load("m", model.to_bytes())
    assert loaded.graph("float32").digest == model.graph("float32").digest
    assert len(loaded.graph("float32").cells) == len(model.graph("float32").cells) > 0


def test_firmware_ref_streams_alone_under_numpy_1(tmp_path):
    shutil.copytree(ROOT / "firmware_ref", tmp_path / "firmware_ref")
    (model := random_model(2, 9, 2)).save(tmp_path / "m.elstm")
    readings = hostile_readings(200, 2)
    text = "".join(f"{a!s},{b!s}\n" for a, b in readings)
    printed = run(old_python(), "-m", "firmware_ref", "m.elstm", input=text, cwd=tmp_path)
    assert np.float32(printed.split()).tobytes() == model.stream("numpy").run(readings).tobytes()


def repacked(model, change):
    members = dict(np.load(io.BytesIO(model.to_bytes())))
    header = json.loads(members["header"].tobytes())
    change(header, members)
    members["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(content := io.BytesIO(), **members)
    return content.getvalue()


def test_truncation_and_flipped_bits_give_an_error_or_the_same_model():
    content, rng = (model := random_model(1, 3)).to_bytes(), np.random.default_rng(0)
    damaged = [content[:length] for length in rng.integers(0, len(content), 50)]
    for place in rng.integers(0, len(content), 300):
        damaged.append(
            content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :]
        )
    refused = 0
    for one in damaged:
        try:
            assert firmware_ref.load("m", one).graph().digest == model.graph().digest
        except EdgeLstmError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("graph", ["integer_graph", "float_graph"])
def test_edited_records_give_an_error_or_a_model_that_runs(graph):
    model, rng = random_model(2, 3, season=3), np.random.default_rng(0)

    def edit(header, _):
        value = rng.choice(header[graph]["values"])
        value[rng.choice(list(value))] = [0, -1, 10**9, "x; }", None, [], [1, 2], {}][
            rng.integers(8)
        ]

    refused = 0
    for _ in range(150):
        try:
            loaded = firmware_ref.load("m", repacked(model, edit))
            for precision in ("int8", "float32"):
                loaded.stream(precision=precision).run(calm_readings(3, 2))
        except EdgeLstmError:
            refused += 1
    assert refused > 50


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_in_a_file_is_unpickled(tmp_path):
    payload = Payload(tmp_path / "ran")
    inside = repacked(
        random_model(), lambda _, members: members.update(array0=np.array([payload], object))
    )
    for content in (pickle.dumps(payload), inside):
        with pytest.raises(EdgeLstmError, match="not an edge-lstm model"):
            firmware_ref.load("m", content)
    assert not payload.path.exists()


def test_a_newer_format_says_to_upgrade():
    with pytest.raises(EdgeLstmError, match="version 3; upgrade"):
        firmware_ref.load("m", repacked(random_model(), lambda header, _: header.update(version=3)))


def test_an_archive_that_expands_hugely_is_refused():
    with zipfile.ZipFile(
        content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("header.npy", bytes(257 << 20))
    with pytest.raises(EdgeLstmError, match="limit"):
        firmware_ref.load("m", content.getvalue())


def test_an_unbalanced_array_header_is_damage():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.npy", b"\x93NUMPY\x01\x00\x04\x00{((\n")
    with pytest.raises(EdgeLstmError, match="damaged"):
        firmware_ref.load("m", file.getvalue())
