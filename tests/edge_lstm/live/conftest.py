import json

import pytest

from tests.edge_lstm.live.rigs import FRAME, client, mosquitto
from tests.tools import free_port


@pytest.fixture
def wanted(forecaster):
    return forecaster.stream("native").run(FRAME["temp"].to_numpy())[:, 0].tolist()


@pytest.fixture
def broker(tmp_path):
    """Yields its address, and a function that publishes."""
    with mosquitto(tmp_path, port := free_port()), client(port) as (sensor, _):

        def publish(topic, payload, qos=1, **options):
            text = payload if isinstance(payload, str) else json.dumps(payload)
            sensor.publish(topic, text, qos, **options).wait_for_publish(30)

        yield f"mqtt://127.0.0.1:{port}", publish
