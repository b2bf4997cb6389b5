"""What an agent can do: the `@tool` decorator and the built-in tools."""

from typing import TYPE_CHECKING

from noeta_server.lazy import lazy_names
from noeta_server.sdk.tool import BadArguments, Tool, ToolError, ToolOutput, tool

if TYPE_CHECKING:
    from noeta_server.tools.reading import read, search
    from noeta_server.tools.shell.plugin import Shell
    from noeta_server.tools.writing import edit, write

__all__ = [
    "BadArguments",
    "Shell",
    "Tool",
    "ToolError",
    "ToolOutput",
    "edit",
    "read",
    "search",
    "tool",
    "write",
]

# Imported on first use, because plugins themselves import this package.
_MODULES = {
    "Shell": "tools.shell.plugin",
    "edit": "tools.writing",
    "read": "tools.reading",
    "search": "tools.reading",
    "write": "tools.writing",
}
__getattr__ = lazy_names(__name__, _MODULES)
