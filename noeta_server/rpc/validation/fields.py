"""Checks of single fields. Each error names the field."""

from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.message import Message

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES, LARGEST_PAGE, MOST_COUNT
from noeta_client.contract.names import check_name
from noeta_client.contract.sizes import check_bytes
from noeta_client.contract.text import checked_json
from noeta_client.errors import InvalidRequest


def check_count(value: int, field: str, least: int = 0) -> None:
    if not least <= value <= MOST_COUNT:
        raise InvalidRequest(f"{field} must be from {least} to {MOST_COUNT}")


def check_enum(value: int, enum: EnumDescriptor, field: str) -> None:
    if value not in enum.values_by_number:
        raise InvalidRequest(f"{field} cannot be {value}; it is one of {', '.join(enum.values_by_name)}")


def check_size(message: Message, field: str, limit: int = ITEM_BYTES) -> None:
    check_bytes(message.ByteSize(), field, limit=limit)


def json_field(text: str, field: str, *, object_only: bool = False) -> str:
    """Check the text of a `_json` field, and return it in a form that can be stored."""
    if not text:
        return text
    try:
        text = checked_json(text)
    except ValueError as error:
        raise InvalidRequest(f"{field} is not usable JSON: {error}") from None
    if object_only and not text.lstrip().startswith("{"):
        raise InvalidRequest(f"{field} must be a JSON object")
    return text


def check_page(
    request: pb.ListTasksRequest
    | pb.ListOpenTasksRequest
    | pb.ListPendingRequest
    | pb.ListTurnsRequest
    | pb.ListSchedulesRequest
    | pb.ListTokensRequest
    | pb.ListVersionsRequest,
) -> None:
    check_name(request.page_token, "page_token")
    request.page_size = min(request.page_size, LARGEST_PAGE)
