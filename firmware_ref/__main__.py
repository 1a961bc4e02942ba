"""`python -m firmware_ref MODEL`: a line of comma-separated readings in, a line of results out."""

import argparse
import os
import sys

from firmware_ref import EdgeLstmError, load


def main() -> None:
    parser = argparse.ArgumentParser("python -m firmware_ref", description=__doc__)
    parser.add_argument("model")
    try:
        stream = load(parser.parse_args().model).stream()
        if sys.stdin is None:
            raise EdgeLstmError("standard input is closed")
        for line in filter(str.strip, sys.stdin):
            readings = [field.strip() or "nan" for field in line.split(",")]
            print(*stream.step(readings), sep=",", flush=True)
    except BrokenPipeError:  # as under `head`; Python would otherwise complain as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (EdgeLstmError, OSError, UnicodeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
