"""A model as it was trained elsewhere: what every reader gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from edge_lstm.build.importing.errors import first_line
from edge_lstm.build.importing.tape import Readings, Tape
from edge_lstm.build.importing.traced import Traced
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

USUAL_WINDOW = 30


class Original(ABC):
    """A second input, with no time axis, is further columns, read at the window's last step."""

    inputs: int
    window: int | None = None  # 0 if it is known to stream; None if the source does not say
    length: int | None = None  # if it takes only one number of readings
    steps_per_call: int = 1  # it takes a whole number of these
    runtime: str = ""  # what runs it; with none, `run` works the tape out
    tolerance: float = 1e-4  # of the output's size: room for float32 rounding, and nothing else
    repeats_its_state: bool = False  # as an autoencoder does, between encoder and decoder
    padding: float | None = None  # it skips a row in which every input has this value
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()  # that could not be checked

    @abstractmethod
    def outputs(self, readings: Traced) -> Sequence[Traced]:
        """From zero state, for (time, inputs)."""

    def length_for(self, window: int | None) -> int:
        """How many readings to give it, if the user asks for this window."""
        wanted = self.length or window or self.window or USUAL_WINDOW
        return -(-wanted // self.steps_per_call) * self.steps_per_call

    def recorded(self, length: int) -> Tape:
        tape = Tape()
        readings = Traced(tape, tape.add(Readings(), (length, self.inputs)))
        try:
            tape.outputs = [output.ids for output in self.outputs(readings)]
        except EdgeLstmError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise EdgeLstmError(
                f"the model does not run on {length} readings of {self.inputs} input(s) "
                f"({first_line(error)}); if it takes another number of readings, give --window"
            ) from error
        return tape

    def run(self, windows: Array) -> Array:
        """All its outputs, flat, for each of (windows, time, inputs)."""
        tape = self.recorded(windows.shape[1])
        return tape.evaluate(windows, np.concatenate(tape.outputs, axis=None))
