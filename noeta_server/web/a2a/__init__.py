"""Every hosted agent, served over A2A. The SDK is an extra and slow to import, so it loads on first use."""

from importlib.util import find_spec
from types import ModuleType

from noeta_server.transport.guests import NotServed
from noeta_server.web.loading import import_on_thread

SERVICE = "lf.a2a.v1.A2AService"

_loaded: dict[str, ModuleType] = {}


async def load(module: str) -> ModuleType:
    """Import the module of a transport. Raises NotServed without the extra."""
    if module not in _loaded:
        if find_spec("a2a") is None:
            raise NotServed("A2A is not installed on this server: pip install 'noeta-grpc[a2a]'")
        _loaded[module] = await import_on_thread(f"{__name__}.transports.{module}")
    return _loaded[module]
