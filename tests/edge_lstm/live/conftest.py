import pytest

from tests.edge_lstm.live.rigs import FRAME


@pytest.fixture
def wanted(forecaster):
    return forecaster.stream("native").run(FRAME["temp"].to_numpy())[:, 0].tolist()
