"""The names of agents, workflows, steps and signals."""

from typing import Protocol, runtime_checkable

from noeta_client.contract.limits import NAME_BYTES


@runtime_checkable
class Named(Protocol):
    """An agent or a workflow."""

    name: str
    description: str


def check_name(name: str) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= NAME_BYTES):
        raise ValueError(f"a name must be printable text of 1 to {NAME_BYTES} bytes, not {name!r}")
