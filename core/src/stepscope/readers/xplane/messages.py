"""The message classes of xplane.proto.

They live in a pool of their own, so they clash with no TensorFlow in the process, and need no
generated code that would tie us to one version of protobuf.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_SCHEMA = Path(__file__).with_name("xplane.binpb").read_bytes()
_CLASSES: dict[str, Any] = message_factory.GetMessages(
    descriptor_pb2.FileDescriptorSet.FromString(_SCHEMA).file, descriptor_pool.DescriptorPool()
)

XSpace = _CLASSES["stepscope.XSpace"]
XPlane = _CLASSES["stepscope.XPlane"]
XLine = _CLASSES["stepscope.XLine"]
Hlo = _CLASSES["stepscope.Hlo"]

# The first byte of a plane in a space, and of a line and a kind of event in a plane.
PLANE_TAG = 0x0A
LINE_TAG = 0x1A
KIND_TAG = 0x22
