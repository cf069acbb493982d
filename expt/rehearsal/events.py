"""Decodes the lines that the hook sends, and checks each message against `protocol`."""

from typing import get_args

import msgspec

from expt.hook._expt_hook.protocol import Message

_LINE = msgspec.json.Decoder(list[tuple[str, msgspec.Raw]])
_DECODERS = {kind.__name__: msgspec.json.Decoder(kind) for kind in get_args(Message)}


def decode_line(line: bytes) -> list[Message]:
    """Return a line's messages. Raises `msgspec.DecodeError` if it holds anything else."""
    try:
        return [_DECODERS[name].decode(fields) for name, fields in _LINE.decode(line)]
    except KeyError as name:
        raise msgspec.DecodeError(f"no message is called {name}") from None
