"""The files that make an export drop into a firmware build."""

from __future__ import annotations

from pathlib import Path

from edge_lstm_export.c.primitives import templates
from edge_lstm_export.c.source import Source

_TEMPLATES = Path(__file__).parent / "templates"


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
        f"examples/{sketch}/{sketch}.ino": "example.ino",
    }
    return rendered(files, source.name)
