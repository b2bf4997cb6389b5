"""What `ctx.secrets` is."""

from collections.abc import Iterator, Mapping


class MissingSecret(KeyError):
    def __str__(self) -> str:
        return (
            f"no secret named {self.args[0]!r} came with this message. Pass it in `secrets`; "
            "a fork, a retry of an ended task and an imported task have none of the earlier ones"
        )


class Secrets(Mapping[str, str]):
    """A read-only mapping that shows only its names when it is printed."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> str:
        if name not in self._values:
            raise MissingSecret(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<secrets named {sorted(self._values)}>"
