"""Classes for protocol buffers, made from the fields that are read.

Their own modules come only with TensorFlow, which takes seconds to import and which JAX lacks.
"""

from collections.abc import Mapping
from typing import Any

Schema = Mapping[str, Mapping[str, tuple[int, str]]]
"""By message and field, its number and type. `*` repeats a type, `#` makes it the values of a map
from integers, and `|` makes the field one of the message's alternatives, named `value`."""


def message_class(schema: Schema, root: str) -> Any:
    from google.protobuf import (  # type: ignore[import-untyped]
        descriptor_pb2,
        descriptor_pool,
        message_factory,
    )

    file = descriptor_pb2.FileDescriptorProto(name=root, syntax="proto3")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field, (number, spelled) in fields.items():
            _add_field(message, field, number, spelled)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))


def _add_field(message: Any, name: str, number: int, spelled: str) -> None:
    kind = spelled.lstrip("*#|")
    if spelled[0] == "#":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "key", 1, "int64")
        _add_field(entry, "value", 2, kind)
        kind = entry.name
    options: dict[str, Any] = {"type_name": kind} if kind[0].isupper() else {}
    options = options or {"type": f"TYPE_{kind.upper()}"}
    if spelled[0] == "|":
        options["oneof_index"] = 0
        if not message.oneof_decl:
            message.oneof_decl.add(name="value")
    label = "LABEL_REPEATED" if spelled[0] in "*#" else "LABEL_OPTIONAL"
    message.field.add(name=name, number=number, label=label, **options)
