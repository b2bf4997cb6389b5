"""The names of agents, workflows, steps and signals."""

from typing import Protocol, TypeVar, runtime_checkable

from noeta_client.contract.limits import NAME_BYTES

Input = TypeVar("Input", contravariant=True)
Output = TypeVar("Output", covariant=True)


@runtime_checkable
class Named(Protocol):
    """An agent or a workflow."""

    name: str
    description: str


class Typed(Named, Protocol[Input, Output]):
    """An agent or a workflow, with the types of what it takes and answers."""

    def write_input(self, input: Input) -> str: ...

    def read_answer(self, answer: str) -> Output: ...


def check_name(name: str) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= NAME_BYTES):
        raise ValueError(f"a name must be printable text of 1 to {NAME_BYTES} bytes, not {name!r}")
