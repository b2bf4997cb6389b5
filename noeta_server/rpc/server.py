"""Starting and stopping a store."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from noeta_client import v1 as pb
from noeta_client.connection import DEFAULT_ADDRESS
from noeta_client.connection.home import address_path, database_path
from noeta_server.defaults import LEASE_S
from noeta_server.rpc.access.auth import TokenGuard
from noeta_server.rpc.access.keyring import Keyring
from noeta_server.rpc.access.roles import rule_for
from noeta_server.rpc.home_files import default_token, secrets_key, withdraw_address, write_private
from noeta_server.rpc.services.activity_service import ActivityService
from noeta_server.rpc.services.admin_service import AdminService
from noeta_server.rpc.services.blob_service import BlobService
from noeta_server.rpc.services.check_service import CheckService
from noeta_server.rpc.services.claim_service import ClaimService
from noeta_server.rpc.services.limit_service import LimitService
from noeta_server.rpc.services.schedule_service import ScheduleService
from noeta_server.rpc.services.session_service import SessionService
from noeta_server.rpc.services.store_service import StoreService
from noeta_server.rpc.streaming.cursor import Following
from noeta_server.rpc.streaming.live import LiveHub
from noeta_server.rpc.streaming.streams import Streams
from noeta_server.startup import StartupError
from noeta_server.store import ROOT, CannotOpen, Store, open_store
from noeta_server.store.live_text import SharedText
from noeta_server.store.queries.lulls import Lull
from noeta_server.store.txn.prices import NO_PRICES, Prices, read_prices
from noeta_server.transport.admission import Limits
from noeta_server.transport.listening import ServerTls
from noeta_server.transport.serving import Server, serve_grpc


@dataclass(frozen=True)
class StoreSettings:
    home: Path
    # When this is unset, the store uses a SQLite database in the home.
    db_url: str | None = field(default=None, repr=False)
    listen: str = DEFAULT_ADDRESS
    # When this is unset, the root token is NOETA_TOKEN, or else the one in the home.
    token: str | None = field(default=None, repr=False)
    # When this is unset, secrets are encrypted with NOETA_SECRETS_KEY, or else with a key in the home.
    secrets_key: str | None = field(default=None, repr=False)
    mesh: bool = False
    tls: ServerTls | None = None
    # Also serve here, without TLS, for callers in this process. Its folder must be private.
    private_socket: Path | None = None
    limits: Limits = field(default_factory=Limits)
    lease_s: float = LEASE_S
    # A JSON file of prices by model.
    prices: Path | None = None
    # How long a tree is kept after it ends; for ever when unset.
    retain_s: float | None = None
    # When this is unset, the store uses the database's clock.
    clock: Callable[[], float] | None = None


@dataclass(frozen=True)
class RunningStore:
    address: str
    token: str = field(repr=False)
    sessions: SessionService = field(repr=False)
    grpc: Server = field(repr=False)
    _store: Store = field(repr=False)

    @property
    def is_awaited(self) -> bool:
        """Whether any client waits for a task's outcome."""
        return bool(self._store.wakeups.awaited())

    async def read_lull(self) -> Lull | None:
        return await self._store.read_lull()

    async def create_sign_in_link(self) -> pb.CreateSignInLinkResponse:
        """A link that signs in as the root token."""
        return await self.sessions.CreateSignInLink(pb.CreateSignInLinkRequest(), ROOT)


@asynccontextmanager
async def serve_store(settings: StoreSettings) -> AsyncIterator[RunningStore]:
    """Serve until the block ends. Raises StartupError if it cannot start."""
    async with AsyncExitStack() as stack:
        try:
            running = await _start(settings, stack)
        except CannotOpen as error:
            raise StartupError(str(error)) from None
        except OSError as error:
            raise StartupError(
                f"Cannot use the home {settings.home}: {error}; set NOETA_HOME to a folder that you can write"
            ) from None
        yield running


async def _start(settings: StoreSettings, stack: AsyncExitStack) -> RunningStore:
    home = settings.home
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    db_url = settings.db_url or f"sqlite:///{database_path(home)}"
    store = await stack.enter_async_context(
        open_store(
            db_url,
            clock=settings.clock,
            lease_s=settings.lease_s,
            prices=_prices(settings.prices),
            retain_s=settings.retain_s,
            secrets_key=secrets_key(home, settings.secrets_key),
        )
    )
    # The database is locked by now, so two stores that start for the first time cannot both create a token.
    token = default_token(home, settings.token)
    keyring = await stack.enter_async_context(Keyring(token, store.find_callers))
    streams, live, sessions = Streams(), LiveHub(), SessionService(store, keyring)
    if store.postgres is not None:
        live.shared = await stack.enter_async_context(SharedText(store.postgres, live.watched, live.publish))
    server = await stack.enter_async_context(
        serve_grpc(
            settings.listen,
            [*_services(store, keyring, streams, live), ("noeta.v1.SessionService", sessions)],
            TokenGuard(keyring),
            traffic=lambda method: rule_for(method).traffic,
            mesh=settings.mesh,
            tls=settings.tls,
            limits=settings.limits,
            probe=store.can_write,
            end_streams=streams.close,
            private_socket=settings.private_socket,
        )
    )
    write_private(address_path(home), server.address)
    stack.callback(withdraw_address, address_path(home), server.address)
    return RunningStore(server.address, token, sessions, server, store)


def _prices(path: Path | None) -> Prices:
    try:
        return read_prices(path) if path else NO_PRICES
    except (OSError, ValueError) as error:
        raise StartupError(f"Cannot use the prices in {path}: {error}") from None


def _services(store: Store, keyring: Keyring, streams: Streams, live: LiveHub) -> list[tuple[str, object]]:
    return [
        ("noeta.v1.StoreService", StoreService(store, Following(store, streams, live))),
        ("noeta.v1.ClaimService", ClaimService(store, streams, live)),
        ("noeta.v1.BlobService", BlobService(store)),
        ("noeta.v1.CheckService", CheckService(store)),
        ("noeta.v1.LimitService", LimitService(store)),
        ("noeta.v1.ActivityService", ActivityService(store)),
        ("noeta.v1.ScheduleService", ScheduleService(store)),
        ("noeta.v1.AdminService", AdminService(store, keyring)),
    ]
