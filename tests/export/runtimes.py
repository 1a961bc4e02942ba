"""Each runtime, driven with nothing of ours between the test and the exported file."""

import importlib
import sys

import numpy as np


def _replay(step, state, readings):
    seen = []
    for row in readings:
        result, *state = step([row[None], *state])
        seen.append([result, *state])
    return [np.array(history) for history in zip(*seen, strict=True)]


def in_onnxruntime(path, readings):
    session = importlib.import_module("onnxruntime").InferenceSession(str(path))
    ports = session.get_inputs()
    state = [np.zeros(p.shape, np.int16 if "int16" in p.type else np.float32) for p in ports[1:]]
    return _replay(
        lambda feed: session.run(None, {p.name: a for p, a in zip(ports, feed, strict=True)}),
        state,
        readings,
    )


def _tflite(package):
    def replay(path, readings):
        interpreter = importlib.import_module(f"{package}.interpreter").Interpreter(str(path))
        interpreter.allocate_tensors()
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

        def step(feed):
            for port, array in zip(inputs, feed, strict=True):
                interpreter.set_tensor(port["index"], array)
            interpreter.invoke()
            return [interpreter.get_tensor(port["index"]) for port in outputs]

        return _replay(step, [np.zeros(p["shape"], p["dtype"]) for p in inputs[1:]], readings)

    return replay


def in_micro(path, readings, arena=1 << 21):
    import tflite
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    count = tflite.Model.GetRootAs(path.read_bytes()).Subgraphs(0).InputsLength()
    interpreter = Interpreter.from_file(str(path), arena_size=arena)

    def step(feed):
        for number, array in enumerate(feed):
            interpreter.set_input(array, number)
        interpreter.invoke()
        return [interpreter.get_output(number) for number in range(count)]

    ports = map(interpreter.get_input_details, range(1, count))
    return _replay(step, [np.zeros(p["shape"], p["dtype"]) for p in ports], readings)


RUNTIMES = {
    "onnxruntime": in_onnxruntime,
    "ai_edge_litert": _tflite("ai_edge_litert"),
    "tflite_runtime": _tflite("tflite_runtime"),
    "tflite_micro": in_micro,
}

if __name__ == "__main__":  # for the runtimes that live in another Python: RUNTIME READINGS FILE...
    for file in sys.argv[3:]:
        np.savez(f"{file}.npz", *RUNTIMES[sys.argv[1]](file, np.load(sys.argv[2])))
