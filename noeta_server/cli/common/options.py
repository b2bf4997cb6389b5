"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from noeta_client.contract.limits import MOST_PRIORITY

ASSISTANT = "assistant"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

App = Annotated[
    str, Argument(metavar="APP", envvar="NOETA_APP", help="A Python file or module that defines agents.")
]
Build = Annotated[
    str | None,
    Option(metavar="NAME", envvar="NOETA_BUILD", help="Names this version of the app, such as a commit."),
]
Store = Annotated[
    str | None,
    Option(metavar="HOST:PORT", envvar="NOETA_STORE", help="The store's address; the home's by default."),
]
Token = Annotated[
    str | None,
    Option(
        "--token",
        metavar="TOKEN",
        envvar="NOETA_TOKEN",
        help="The store's bearer token; the home's by default.",
    ),
]
Home = Annotated[
    Path | None,
    Option(envvar="NOETA_HOME", file_okay=False, help="The folder for the database and the token."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
TaskId = Annotated[str, Argument(metavar="ID", help="The task's id, or a start that no other has.")]
Text = Annotated[str, Argument(metavar="TEXT", help="The message, or - to read it from standard input.")]
Config = Annotated[
    str | None,
    Option("--config", metavar="JSON", help="The task's settings, such as budget or max_turns."),
]
Context = Annotated[
    str | None,
    Option("--context", metavar="JSON", help="An object for tools and hooks, which the model does not see."),
]
Secrets = Annotated[
    list[str] | None,
    Option(
        "--secret-env", metavar="NAME=VARIABLE", help="Send an environment variable as a secret. Repeatable."
    ),
]
Priority = Annotated[
    int | None,
    Option(metavar="N", min=-MOST_PRIORITY, max=MOST_PRIORITY, help="Higher goes first; 0 by default."),
]
Labels = Annotated[
    list[str] | None,
    Option("--label", metavar="KEY=VALUE", help="A label to find the task by. Repeatable."),
]
Attachments = Annotated[
    list[Path] | None,
    Option(
        "--attach", "--image", metavar="FILE", help="An image or a PDF to send with the message. Repeatable."
    ),
]


def period(text: str) -> float:
    """Read a period such as 30d as seconds. An upper-case M is refused, since it may mean months."""
    parts = re.fullmatch(r"([0-9]{1,9}) ?([smhdSHD])", text.strip())
    if not (parts and int(parts[1])):
        raise BadParameter("give a whole number above 0 and a unit (s, m for minutes, h or d), such as 30d")
    return int(parts[1]) * _UNIT_SECONDS[parts[2].lower()]
