import atexit
import gc
import logging
import os
import sys

import pytest

os.environ.update(ORT_DISABLE_TELEMETRY="1", KERAS_BACKEND="torch", OMP_NUM_THREADS="1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["EDGE_LSTM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli(monkeypatch, capfd, tmp_path):
    """Runs the command in this process, in a temporary folder. Returns (status, stdout, stderr)."""
    from edge_lstm.cli import main

    logger = logging.getLogger("edge_lstm")
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["edge-lstm", *map(str, arguments)])
        capfd.readouterr()
        try:
            with pytest.raises(SystemExit) as stopped:
                main()
        finally:
            atexit.unregister(gc.freeze)
            logger.handlers.clear()
            logger.propagate = True
        return stopped.value.code or 0, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def forecaster():
    """With no clock, so that it answers alike whether or not readings are stamped."""
    import edge_lstm
    from tests.logs import daily_frame

    return edge_lstm.train(daily_frame(), "temp", hidden=12, updates=200, season=0)


@pytest.fixture
def model_file(forecaster, tmp_path):
    forecaster.save(path := tmp_path / "room.elstm")
    return path
