from tests.edge_lstm.live.rigs import FRAME, LINES, Running, append, forecasts, terminal
from tests.tools import wait_for


def lines(readings):
    return "".join(f"{reading}\r\n" for reading in readings)


def test_a_port_that_is_lost_and_comes_back(model_file, wanted, tmp_path):
    with Running(model_file, port := tmp_path / "port", "--baud", 9600) as stream:
        for plugged in (1, 2):
            with terminal(port) as send:
                stream.wait_to_say(f"reading {port}", plugged)
                send(lines(FRAME["temp"][5 * plugged - 5 : 5 * plugged]) + "2")
                assert stream.wait_for(5 * plugged) == wanted[: 5 * plugged]
        assert stream.stop() == 0


def test_a_line_that_is_under_way_as_the_port_opens_is_passed_over(model_file, wanted, tmp_path):
    with (
        terminal(port := tmp_path / "port") as send,
        Running(model_file, port, "--baud", 50) as stream,
    ):
        wait_for(lambda: send("1") and stream.messages)  # the digits would make a number
        send(lines([".5", *FRAME["temp"][:3]]))
        assert stream.wait_for(3) == wanted[:3]
        stream.wait_to_say("under way as the port opened")


def test_any_word_that_a_device_greets_with_is_passed_over(model_file, wanted, tmp_path):
    with (
        terminal(port := tmp_path / "port") as send,
        Running(model_file, port, "--baud", 9600) as stream,
    ):
        stream.wait_to_say("reading ")
        send(lines(["DHT22", *FRAME["temp"][:3]]))
        assert stream.wait_for(3) == wanted[:3]


def test_the_state_misses_no_reading_after_kill_9(model_file, wanted, tmp_path):
    arguments = model_file, tmp_path / "port", "--baud", 9600, "--state", tmp_path / "state"
    with terminal(tmp_path / "port") as send:
        for start in (0, 10, 20):
            with Running(*arguments) as stream:
                stream.wait_to_say("reading ")
                send("".join([LINES[0], *LINES[start + 1 : start + 11]]))
                stream.wait_for_time(FRAME["time"][start + 9])
            assert forecasts(stream.results)[-10:] == wanted[start : start + 10]
            append(tmp_path / "state.journal", ['{"readings": [{"val'])  # as a power cut leaves it
