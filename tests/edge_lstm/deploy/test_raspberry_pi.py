"""The wheel under Debian's own ARM Python, emulated. `.ci/fetch-arm-python` provides it."""

import json
import os
import sys
import zipfile
from email import message_from_bytes
from itertools import cycle

import numpy as np
import pytest
from packaging.requirements import Requirement

import edge_lstm
from benchmarks.arm_python import RUNTIMES, python_command
from edge_lstm.deploy.verification import Reference
from edge_lstm_export.onnx.graph import write_onnx
from edge_lstm_export.tflite.graph import write_tflite
from tests.random_models import TASKS, hostile_readings, random_model
from tests.tools import ROOT, missing, need, run

PIS = {
    "cortex-a76": ("arm64", "aarch64-linux-gnu", "neon-dot"),
    "cortex-a53": ("arm64", "aarch64-linux-gnu", "neon"),
    "cortex-a7": ("armhf", "arm-linux-gnueabihf", "neon32"),
}


def arm_python(cpu, *arguments, path="", compiler=None, **options):
    arch, triplet, _ = PIS[cpu]
    if not (ROOT / ".arm" / arch / "ready").exists():
        missing("ARM Python")
    command = python_command(arch, cpu, path)
    need(command[0])
    environment = os.environ | {"CC": compiler or need(f"{triplet}-gcc")}
    return run(*command, *arguments, env=environment, **options)


def pi_requirements(wheel, machine):
    with zipfile.ZipFile(wheel) as archive:
        metadata = message_from_bytes(
            archive.read(next(n for n in archive.namelist() if n.endswith("METADATA")))
        )
    pi = {"sys_platform": "linux", "platform_machine": machine, "extra": ""}
    return {
        r.name: f"{r.name}{r.specifier}"
        for r in map(Requirement, metadata.get_all("Requires-Dist"))
        if not r.marker or r.marker.evaluate(pi)
    }


def test_the_wheel_streams_on_a_pi_with_the_right_kernel_and_no_torch(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    (wheel,), site = tmp_path.glob("*-py3-none-any.whl"), tmp_path / "site"
    wanted = pi_requirements(wheel, "aarch64")
    assert wanted == pi_requirements(wheel, "armv7l") == pi_requirements(wheel, "armv6l")
    install = sys.executable, "-m", "pip", "install", "--target", site
    run(*install, "--no-deps", wheel, "tflite", "flatbuffers")
    run(
        *install, *(wanted[name] for name in wanted.keys() - {"numpy", "tflite"})
    )  # NumPy is Debian's
    assert not {"torch", "pandas", "onnxruntime", "numpy"} & {path.name for path in site.iterdir()}

    (model := random_model(1, 20, season=6)).save(tmp_path / "m.elstm")
    readings = hostile_readings(200)
    text = "".join(f"{x!s}\n" for x in readings[:, 0])
    for cpu, (*_, isa) in PIS.items():
        printed = arm_python(
            cpu,
            "-m",
            "edge_lstm",
            "stream",
            "m.elstm",
            "--engine",
            "native",
            path=site,
            cwd=tmp_path,
            input=text,
        )
        found = [json.loads(line)["forecast"]["x0"] for line in printed.splitlines()]
        assert np.float32(found).tobytes() == model.stream("numpy").run(readings).tobytes()
        asked = "import edge_lstm; print(edge_lstm.load('m.elstm').stream().kernel.isa.name)"
        assert arm_python(cpu, "-c", asked, path=site, cwd=tmp_path).strip() == isa


@pytest.mark.parametrize(
    ("cpu", "compiler"), [("cortex-a53", None), ("cortex-a7", "no-such-compiler")]
)
def test_the_pi_folder_streams_with_only_numpy(cpu, compiler, tmp_path, monkeypatch):
    edge_lstm.export(model := random_model(1, 9), "c", tmp_path, board="pi3")
    monkeypatch.delenv("EDGE_LSTM_CACHE")
    printed = arm_python(
        cpu,
        "run.py",
        cwd=tmp_path,
        compiler=compiler,
        input="time,x0\n2025-01-01,20\n2025-01-02,21.5\n",
    )
    found = [json.loads(line)["forecast"]["x0"] for line in printed.splitlines()]
    assert np.float32(found).tobytes() == model.stream("numpy").run([20, 21.5]).tobytes()
    assert len(list(tmp_path.glob(".cache/kernels/*.so"))) == (compiler is None)


@pytest.mark.parametrize(
    ("runtime", "write"), [("onnxruntime", write_onnx), ("ai_edge_litert", write_tflite)]
)
def test_the_aarch64_runtimes_give_identical_results(runtime, write, tmp_path):
    np.save(tmp_path / "readings.npy", readings := hostile_readings(300, 3))
    graphs = {
        task: TASKS[task](cell).graph()
        for task, cell in zip(TASKS, cycle(("peephole", "lstm", "rnn", "gru")))
    }
    for task, graph in graphs.items():
        (tmp_path / task).write_bytes(write(graph))
    driver = ROOT / "tests/export/runtimes.py"
    arm_python("cortex-a53", driver, runtime, "readings.npy", *graphs, path=RUNTIMES, cwd=tmp_path)
    for task, graph in graphs.items():
        assert (
            Reference.of(graph, readings).in_histories(
                list(np.load(tmp_path / f"{task}.npz").values())
            )
            == 0
        )
