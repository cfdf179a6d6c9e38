"""The framing between filecue and its helper processes."""

import pickle
from typing import IO

HELLO = b"filecue helper\n"


def send(stream: IO[bytes], message: object) -> None:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    stream.write(len(body).to_bytes(4) + body)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    size = int.from_bytes(stream.read(4))
    body = stream.read(size)
    if not body or len(body) < size:
        raise EOFError
    return body
