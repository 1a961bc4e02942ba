import signal
import subprocess
import sys

import psutil
import pytest

from tests.tools import wait_for

SCRIPT = """
import os, time
from edge_lstm.build.workers import open_workers

def work():
    os.write(1, b"working\\n")
    time.sleep(600)

with open_workers(2) as workers:
    list(workers.run([(1, work), (2, work)]))
"""


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_busy_workers_end_with_their_parent(ending):
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == [b"working\n"] * 2
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(ending)
    try:
        assert len(children) >= 2
        wait_for(lambda: not any(map(alive, children)), 30)
    finally:
        for child in filter(alive, children):
            child.kill()
