from edge_lstm.build.fitting import read_job
from edge_lstm.search.limits import Limits
from edge_lstm.tasks.job import Columns
from edge_lstm.training.settings import Settings
from tests.logs import daily_frame
from tests.tools import need


def test_a_compiler_admits_sizes_that_the_bound_alone_must_refuse(monkeypatch):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    settings, sizes = Settings(season=0), (4, 12, 20, 64)
    job, limits = read_job(daily_frame(), Columns(("temp",)), settings), Limits(flash=6000)
    with monkeypatch.context() as bare:
        bare.setenv("PATH", "")
        by_bound = limits.widest(job, settings, sizes)
    assert 0 < by_bound < limits.widest(job, settings, sizes) < len(sizes)
