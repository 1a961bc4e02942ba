"""The integer model in NumPy alone: its file, its ops, its cells and its streaming step.

stream = firmware_ref.load("oil.elstm").stream()
forecast = stream.step(21.5)
"""

from firmware_ref.errors import EdgeLstmError
from firmware_ref.model import Model
from firmware_ref.stream import Stream

load = Model.load

__all__ = ["EdgeLstmError", "Model", "Stream", "load"]
