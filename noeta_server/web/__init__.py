"""The HTTP API and the console. It is a client of the store, and shows it each caller's own token."""

from noeta_server.web.a2a.addresses import Public
from noeta_server.web.server import RunningWeb, serve_http

__all__ = ["Public", "RunningWeb", "serve_http"]
