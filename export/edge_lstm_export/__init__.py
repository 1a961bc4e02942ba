"""A step graph as C, ONNX or TFLite. Each back end translates the ops, and knows no cell."""
