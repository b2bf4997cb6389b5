"""What the two ends of A2A share, with no need of its SDK."""

import math
from typing import Any

from google.protobuf.struct_pb2 import Value

# A card lists this extension to promise that a message id which is sent again has no second effect.
RESEND_EXTENSION = "urn:noeta:a2a:safe-resend:v1"
# A data part holds every number as a double, which has all the integers up to this one.
MOST_EXACT = 2**53


def read_value(value: Value) -> Any:
    """Whole numbers become integers. Keys are sorted, so that a resend comes out the same on any replica."""
    match value.WhichOneof("kind"):
        case "struct_value":
            fields = value.struct_value.fields
            return {key: read_value(fields[key]) for key in sorted(fields)}
        case "list_value":
            return [read_value(each) for each in value.list_value.values]
        case "number_value":
            number = value.number_value
            if not math.isfinite(number):
                raise ValueError(f"A data part has the number {number}, which JSON cannot hold")
            return plain_number(number)
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
    return None


def plain_number(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) <= MOST_EXACT else number
