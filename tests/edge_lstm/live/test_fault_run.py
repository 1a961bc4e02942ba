import pytest

from benchmarks.faults import FEEDS, fault_run
from tests.tools import need


@pytest.mark.parametrize("feed", FEEDS)
def test_every_reading_is_answered_as_in_an_unbroken_run(feed, model_file, tmp_path):
    need("mosquitto")
    found = fault_run(model_file, feed, tmp_path, readings=1500, rounds=6)
    assert (found["unanswered"], found["wrong answers"]) == (0, 0)
    assert min(found["kill -9"], found["broker restarts"]) > 0
