"""However a stream is split, its events are those that a plain reading of the whole gives."""

import re
from random import Random

from keepwarm.wire.stream import EventReader

LONGEST = 128


def seeds() -> list[bytes]:
    return [
        b'event: message_start\ndata: {"a":1}\n\n: a comment\n\ndata: [DONE]\n\n',
        "\ufeffdata:é\r\ndata\r\nid: 1\r\n\r\nevent:x\rdata:  two\r\rdata: unfinished".encode(),
    ]


def check(data: bytes) -> None:
    random, reader, events, at = Random(data), EventReader(), [], 0
    while at < len(data):
        size = random.choice((0, 1, 1, 2, 3, 7, 50, 1000))
        events += reader.feed(data[at : at + size])
        at += size
    assert events + reader.finish() == _plain_reading(data)


def _plain_reading(data: bytes) -> list[tuple[bytes, bytes]]:
    """As the HTML standard has it, except that an event which is left open at the end counts."""
    lines = re.sub(rb"\r\n?", b"\n", data.removeprefix("\ufeff".encode()))
    events = []
    for block in lines.split(b"\n\n"):
        names = [b"", *re.findall(rb"(?m)^event(?::(.*))?$", block)]
        if payload := re.findall(rb"(?m)^data(?:: ?(.*))?$", block):
            events.append((names[-1].strip(), b"\n".join(payload)))
    return events
