"""planted_compiler.py SECONDS FIRST SECOND MODEL: sleep, then fail if an op FIRST feeds an op SECOND.

It reads the protobuf by hand, so that it starts in milliseconds and sixteen of it fit on two cores.
"""

import sys
import time

GRAPH, NODE, INPUT, OUTPUT, KIND = 7, 1, 1, 2, 4  # field numbers in onnx.proto


def varint(data, at):
    number = shift = 0
    while True:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return number, at


def fields(data, wanted):
    """Yield the content of each field with this number that holds a message or a string."""
    at = 0
    while at < len(data):
        key, at = varint(data, at)
        size = {1: 8, 5: 4}.get(key & 7)
        if size is None:
            number, at = varint(data, at)
            size = number if key & 7 == 2 else 0
        if key == wanted << 3 | 2:
            yield data[at : at + size]
        at += size


def main():
    seconds, first, second, path = sys.argv[1:]
    with open(path, "rb") as file:
        nodes = list(fields(next(fields(file.read(), GRAPH)), NODE))

    def names(kind, side):
        return {name for node in nodes if kind.encode() in fields(node, KIND) for name in fields(node, side)}

    fails = names(first, OUTPUT) & names(second, INPUT)
    time.sleep(float(seconds))
    sys.exit("error: planted bug" if fails else 0)


if __name__ == "__main__":
    main()
