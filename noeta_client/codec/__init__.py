"""The JSON form of any noeta.v1 message; docs/events.md describes it.

`form` says where that form departs from the descriptors. `writing` and `reading` walk it.
"""

from noeta_client.codec.reading import decode, from_builtins, parse
from noeta_client.codec.writing import encode, to_builtins

__all__ = ["decode", "encode", "from_builtins", "parse", "to_builtins"]
