"""The fused kernel beside cuDNN in float16, with readings and results staying on the GPU."""

from __future__ import annotations

import torch

from benchmarks import models
from benchmarks.common import record
from benchmarks.peers import Shape
from benchmarks.timing import best_times
from edge_lstm.engines.torch_runner import FusedRunner

SHAPE, STREAMS, STEPS = Shape(8, 64), 16_384, 128


@torch.inference_mode()
def measured() -> dict[str, object]:
    trained = models.trained(SHAPE)
    readings = models.readings(STREAMS * STEPS, SHAPE.inputs).reshape(STREAMS, STEPS, -1)
    runner = FusedRunner(trained.graph(), STREAMS)
    x = runner.tensor(readings)
    identical = (
        runner.run(x).cpu().numpy().tobytes() == trained.streams(STREAMS).run(readings).tobytes()
    )
    stack, head = (
        torch.nn.LSTM(SHAPE.inputs, SHAPE.hidden).cuda().half(),
        torch.nn.Linear(SHAPE.hidden, 1).cuda().half(),
    )
    half = x.transpose(0, 1).contiguous().half()
    times = best_times({
        "fused int8": lambda: (runner.run(x), torch.cuda.synchronize()),  # type: ignore[func-returns-value]
        "cuDNN float16": lambda: (head(stack(half)[0]), torch.cuda.synchronize()),  # type: ignore[func-returns-value]
    })  # fmt: skip
    per_step = {name: seconds / STEPS * 1e6 for name, seconds in times.items()}
    return {
        "GPU": torch.cuda.get_device_name(),
        **per_step,
        "ratio": times["cuDNN float16"] / times["fused int8"],
        "identical": identical,
    }


def main() -> None:
    if torch.cuda.is_available():
        models.trained(SHAPE)  # outside inference mode
        record("gpu", [measured()])
    else:
        print("gpu: not measured, since there is no CUDA device")


if __name__ == "__main__":
    main()
