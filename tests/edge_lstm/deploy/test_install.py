"""What each system installs, and what it says of the rest."""

import platform
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError
from tests.tools import ROOT


def installed_on(system, machine, python="3.12"):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    facts = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    return {r.name for r in map(Requirement, listed) if not r.marker or r.marker.evaluate(facts)}


@pytest.mark.parametrize(
    ("system", "left_out"),
    [
        (("win32", "AMD64"), set()),
        (("darwin", "arm64"), set()),
        (("darwin", "x86_64"), {"torch", "ai-edge-litert"}),
        (("darwin", "x86_64", "3.14"), {"torch", "ai-edge-litert", "onnxruntime"}),
        (("win32", "ARM64"), {"torch", "pyarrow", "optuna"}),
    ],
)
def test_a_system_is_asked_only_for_packages_with_wheels_for_it(system, left_out):
    assert installed_on("linux", "x86_64") - installed_on(*system) == left_out


def test_nobody_is_told_to_install_what_has_no_wheel(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with pytest.raises(EdgeLstmError, match=r"training needs torch, .* no wheels for Intel Macs"):
        optional_module("absent_module", "training", "torch")
    with pytest.raises(EdgeLstmError, match="`pip install h5py`"):
        optional_module("absent_module", "reading it", "h5py")
