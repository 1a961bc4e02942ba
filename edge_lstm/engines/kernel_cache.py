"""Compiled models, kept between runs.

A library is built in a folder of its own and renamed into place under a name that holds its
checksum. So two processes may build at once, and a damaged file is never loaded.
"""

from __future__ import annotations

import hashlib
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import edge_lstm_export
import firmware_ref

MOST_KEPT = 256


@cache
def _generator_digest() -> str:
    """Changes with the code that writes a kernel, and with the platform that must load it."""
    digest = hashlib.sha256(f"{platform.machine()}{sys.platform}{sys.maxsize}".encode())
    packages = edge_lstm_export.__file__, firmware_ref.__file__, __file__
    for package in packages:
        for folder, subfolders, files in os.walk(Path(package).parent):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            for name in sorted(files):
                if name.endswith((".py", ".h", ".jinja")):
                    digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _private_folder() -> Path | None:
    """The cache, unless it cannot be made, or another user could plant a library in it."""
    if not (base := os.environ.get("EDGE_LSTM_CACHE")):
        import platformdirs  # not above: a Pi package sets the variable, and has only NumPy

        base = platformdirs.user_cache_dir("edge-lstm")
    folder = Path(base).absolute() / "kernels"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return folder
    return None


@contextmanager
def cached_library(recipe: str, build: Callable[[Path], Path]) -> Iterator[Path]:
    """The library for `recipe`, which stays in place while the block runs."""
    key, folder = _checksum(f"{recipe}{_generator_digest()}".encode()), _private_folder()
    if folder and (library := _intact(folder, key)):
        yield library
        return
    with ExitStack() as stack:
        try:
            workshop = stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=folder))
        except OSError:  # a read-only cache
            workshop, folder = stack.enter_context(tempfile.TemporaryDirectory()), None
        library = build(Path(workshop))
        if folder:
            _forget_oldest(folder)
            library = library.replace(folder / f"{key}-{_checksum(library.read_bytes())}.so")
        yield library


def _intact(folder: Path, key: str) -> Path | None:
    for path in folder.glob(f"{key}-*.so"):
        with suppress(OSError):
            if path.stem.endswith(_checksum(path.read_bytes())):
                return path
    return None


def _forget_oldest(folder: Path) -> None:
    with suppress(OSError):  # another process may be tidying too
        for path in sorted(folder.glob("*.so"), key=lambda path: path.stat().st_atime)[:-MOST_KEPT]:
            path.unlink()
