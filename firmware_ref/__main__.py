"""`python -m firmware_ref MODEL`: a line of comma-separated readings in, a line of results out."""

import argparse
import sys

from firmware_ref import EdgeLstmError, load


def main() -> None:
    parser = argparse.ArgumentParser("python -m firmware_ref", description=__doc__)
    parser.add_argument("model")
    try:
        stream = load(parser.parse_args().model).stream()
        for line in filter(str.strip, sys.stdin):
            readings = [field.strip() or "nan" for field in line.split(",")]
            print(*stream.step(readings), sep=",", flush=True)
    except EdgeLstmError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
