"""The formats that `export` writes."""

from edge_lstm.deploy.target import Target
from edge_lstm.deploy.targets.c import c_files
from edge_lstm.deploy.targets.onnx import onnx_files
from edge_lstm.deploy.targets.tflite import tflite_files

TARGETS: dict[str, Target] = {"c": c_files, "onnx": onnx_files, "tflite": tflite_files}
