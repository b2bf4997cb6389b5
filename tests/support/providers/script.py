"""What the mock can be told to answer. A text, or a list of parts, stands for a Reply."""

from dataclasses import dataclass, field


@dataclass
class Think:
    text: str
    signed: bool = True


@dataclass
class Call:
    name: str
    arguments: str = "{}"
    # Unique unless given.
    id: str | None = None


@dataclass
class Reply:
    # Texts, Think and Call.
    parts: list
    # "end", "length", "refusal", or the API's own word.
    stop: str = "end"
    # In place of the final events: an "error" event, a clean "close", a "cut" connection, or "hang".
    end: str | None = None
    # The input tokens reported beside 25 cached ones.
    uncached: int = 10
    # An event to send again and again while it hangs.
    keep_alive: dict | None = None


@dataclass
class Status:
    status: int
    message: str = "Scripted failure."
    code: str = "api_error"
    headers: dict = field(default_factory=dict)
    # Sent in place of the API's usual error body.
    body: object = None


@dataclass
class Raw:
    """Events to send as they are."""

    events: list


def pieces(text):
    """Three UTF-16 units at a time, so that surrogate pairs get split."""
    data = text.encode("utf-16-le", "surrogatepass")
    return [data[at : at + 6].decode("utf-16-le", "surrogatepass") for at in range(0, len(data), 6)]
