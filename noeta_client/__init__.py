"""Clients for a Noeta store. `noeta_client.v1` has the messages, and `noeta_client.codec` their JSON form."""

from noeta_client.client import Client
from noeta_client.connection.tls import Tls
from noeta_client.errors import (
    AgentNotFound,
    AlreadyAnswered,
    BadToken,
    BlobNotFound,
    ClaimLost,
    DedupeConflict,
    Forbidden,
    InboxFull,
    Internal,
    InvalidRequest,
    NoetaError,
    Overloaded,
    RequestClosed,
    RequestNotFound,
    ScheduleNotFound,
    SeqConflict,
    TaskEnded,
    TaskLive,
    TaskNotFound,
    TooLarge,
    Unavailable,
    UnreadableLog,
)
from noeta_client.outcome import Outcome
from noeta_client.sync_client import SyncClient
from noeta_client.v1 import Image, LiveText, Recorded

__all__ = [
    "AgentNotFound",
    "AlreadyAnswered",
    "BadToken",
    "BlobNotFound",
    "ClaimLost",
    "Client",
    "DedupeConflict",
    "Forbidden",
    "Image",
    "InboxFull",
    "Internal",
    "InvalidRequest",
    "LiveText",
    "NoetaError",
    "Outcome",
    "Overloaded",
    "Recorded",
    "RequestClosed",
    "RequestNotFound",
    "ScheduleNotFound",
    "SeqConflict",
    "SyncClient",
    "TaskEnded",
    "TaskLive",
    "TaskNotFound",
    "Tls",
    "TooLarge",
    "Unavailable",
    "UnreadableLog",
]
