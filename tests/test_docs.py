"""Every `sh`, `python` and `c` block in the manual runs, in order, in one folder for each page."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import edge_lstm
from tests.logs import daily_frame
from tests.tools import ROOT, STRICT, need, run

BLOCK = re.compile(r"^```(sh|python|c)\n(.*?)^```", re.M | re.S)
PAGES = [p for p in sorted((ROOT / "docs").glob("*.md")) if BLOCK.search(p.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, model_file, tmp_path):
    if page.stem == "microcontrollers":
        need("arm-none-eabi-gcc", "qemu-system-arm")
    daily_frame(300).to_csv(tmp_path / "log.csv", index=False)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "c":
            (tmp_path / "main.c").write_text(code)
            code = f"{need('gcc')} {' '.join(STRICT)} -Iout main.c out/room.c -o main && ./main"
        shell = [sys.executable] if language == "python" else ["bash", "-eo", "pipefail"]
        printed = run(*shell, "-c", code, **options)
        if page.stem in ("exports", "tflite") and language != "sh":
            assert np.float32(printed) == edge_lstm.load(model_file).stream().step(21.5)[0]


def test_links_between_pages_resolve():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
