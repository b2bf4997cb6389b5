"""Twins of the busiest messages: the same on the wire, but given their events as bytes.

Putting one message into another encodes it and parses it again, which costs more than the rest of a step.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from noeta_client import v1 as pb


def _twins(packed: type[Message], *holders: type[Message]) -> list[Any]:
    """A twin of each holder. Its fields of the `packed` type are bytes, and its holders are twins."""
    package = f"noeta.packed.{packed.__name__.lower()}"
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3")
    renamed = {f".{each.DESCRIPTOR.full_name}": f".{package}.{each.__name__}" for each in holders}
    needed = set()
    for holder in holders:
        holder.DESCRIPTOR.CopyToProto(twin := file.message_type.add())
        needed |= {each.name for each in (holder.DESCRIPTOR.file, *holder.DESCRIPTOR.file.dependencies)}
        for field in twin.field:
            if field.type_name == f".{packed.DESCRIPTOR.full_name}":
                field.type = field.TYPE_BYTES
                field.ClearField("type_name")
            elif field.type_name in renamed:
                field.type_name = renamed[field.type_name]
    file.dependency.extend(sorted(needed))
    made = descriptor_pool.Default().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return [message_factory.GetMessageClass(made[holder.__name__]) for holder in holders]


AppendStreamRequest, AppendRequest, _, EventPage, _ = _twins(
    pb.Event, pb.AppendStreamRequest, pb.AppendRequest, pb.AppendEntry, pb.EventPage, pb.Recorded
)
(EventsResponse,) = _twins(pb.EventPage, pb.EventsResponse)
