"""Plugins: durable state, tools and hooks around an agent's loop."""

from noeta_server.kernel.reducers import Record
from noeta_server.plugins.base import Allow, Ask, Deny, Plugin, Rewrite

__all__ = ["Allow", "Ask", "Deny", "Plugin", "Record", "Rewrite"]
