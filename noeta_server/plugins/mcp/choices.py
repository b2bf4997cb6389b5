"""The options that name a server's tools."""

from collections.abc import Collection
from dataclasses import dataclass

from noeta_server.sdk.tool import Options


@dataclass(frozen=True)
class Choices:
    # None allows every tool.
    tools: list[str] | None
    exclude: list[str]
    approval: bool | list[str]
    read_only: list[str]
    retry_safe: list[str]
    deferred: bool
    timeout: float | None

    def allows(self, name: str) -> bool:
        return (self.tools is None or name in self.tools) and name not in self.exclude

    def unmatched(self, offered: Collection[str]) -> list[str]:
        named = {*self._guards(), *(self.tools or ()), *self.read_only, *self.retry_safe}
        return sorted(named.difference(offered))

    def may_be_unguarded(self, offered: Collection[str]) -> bool:
        """A slip in `approval` or `exclude` would leave the tool that was meant open to the model."""
        return any(name not in offered for name in self._guards())

    def options(self, name: str) -> Options:
        return Options(
            approval=self.approval if isinstance(self.approval, bool) else name in self.approval,
            read_only=name in self.read_only,
            retry_safe=name in self.retry_safe,
            deferred=self.deferred,
            timeout=self.timeout,
        )

    def _guards(self) -> list[str]:
        return [*self.exclude, *(() if isinstance(self.approval, bool) else self.approval)]
