"""Runs a model in the Python of an older TensorFlow: MODEL WINDOWS.npy ANSWERS.npy.

It must also work in Python 3.6, and imports nothing of ours.
"""

import importlib
import sys
from typing import Any

import numpy as np


def keras_answers(path: str, windows: Any) -> Any:
    keras = importlib.import_module("keras")
    # RNNoise names a constraint of its own, which matters only in training.
    unused = type(
        "WeightClip", (keras.constraints.Constraint,), {"__init__": lambda *_, **__: None}
    )
    model = keras.models.load_model(path, custom_objects={"WeightClip": unused}, compile=False)
    width = int(model.inputs[0].shape[-1])
    inputs = [windows[..., :width], windows[:, -1, width:]][: len(model.inputs)]
    outputs = model.predict(inputs if inputs[1:] else windows, verbose=0)
    return np.concatenate(outputs, axis=-1) if isinstance(outputs, list) else outputs


def tflite_answers(interpreter: Any, windows: Any) -> Any:
    interpreter.allocate_tensors()
    answers = []
    for window in windows:
        interpreter.reset_all_variables()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], window[None])
        interpreter.invoke()
        answers.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.array(answers)


if __name__ == "__main__":
    model_path, given = sys.argv[1], np.load(sys.argv[2])
    if model_path.endswith(".tflite"):
        found = tflite_answers(
            importlib.import_module("tensorflow").lite.Interpreter(model_path), given
        )
    else:
        found = keras_answers(model_path, given)
    np.save(sys.argv[3], found)
