"""The files that make an export drop into a firmware build."""

from __future__ import annotations

from pathlib import Path

from edge_lstm_export.c.labels import index_names
from edge_lstm_export.c.memory import round_up
from edge_lstm_export.c.primitives import templates
from edge_lstm_export.c.source import Source, Stack

_TEMPLATES = Path(__file__).parent / "templates"
_DEFAULT_STACKS = {
    "CONFIG_MAIN_STACK_SIZE (Zephyr)": 1024,
    "PICO_STACK_SIZE (Pico SDK)": 2048,
    "CONFIG_ESP_MAIN_TASK_STACK_SIZE (ESP-IDF)": 3584,
}
_CALLER_STACK = 64  # bytes left for `main` and an interrupt's frame


def rendered(files: dict[str, str], name: str, **context: object) -> dict[str, str]:
    return {
        file: templates()
        .from_string((_TEMPLATES / f"{template}.jinja").read_text())
        .render(name=name, NAME=name.upper(), **context)
        for file, template in files.items()
    }


def library_files(source: Source) -> dict[str, str]:
    """One folder that CMake, ESP-IDF, Zephyr, Arduino and PlatformIO each take as a library."""
    sketch = f"{source.name}_example"
    files = {
        "CMakeLists.txt": "CMakeLists.txt",
        "zephyr/module.yml": "module.yml",
        "library.properties": "library.properties",
        "library.json": "library.json",  # without it, PlatformIO takes the folder for Arduino's
        f"examples/{sketch}/{sketch}.ino": "example.ino",
    }
    columns = source.graph.signature
    inputs, outputs = index_names(columns.inputs), index_names(columns.outputs)
    return rendered(files, source.name, sampling=source.sampling, inputs=inputs, outputs=outputs)


def stack_advice(stack: Stack) -> str:
    """How much stack the code takes, and what to set in each SDK whose default is too small."""
    advice = (
        f"stack: at most {stack.step:,} bytes, and {stack.self_test:,} in the self-test, "
        "in a debug build too"
    )
    needed = round_up(stack.self_test + _CALLER_STACK, 512)
    settings = [setting for setting, default in _DEFAULT_STACKS.items() if default < needed]
    return f"{advice}; set {' or '.join(settings)} to {needed} or more" if settings else advice
