"""The store's interface.

It expects validated requests, and refuses one by raising from `noeta_client.errors`.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from sqlalchemy import Connection, select

from noeta_client import v1 as pb
from noeta_client.errors import Internal, NoetaError
from noeta_server.defaults import LEASE_S
from noeta_server.store.access import sessions, tokens
from noeta_server.store.access.vault import Vault, no_key
from noeta_server.store.archive import backup, deletion, exporting, importing
from noeta_server.store.archive.jobs import Jobs
from noeta_server.store.archive.staging import Line
from noeta_server.store.db.database import Database, is_postgres
from noeta_server.store.db.opening import open_database
from noeta_server.store.db.shared_reads import SharedReads
from noeta_server.store.dispatch import claims, runners, schedules
from noeta_server.store.janitor import Janitor
from noeta_server.store.queries import (
    activity,
    backlog,
    bulk,
    explanations,
    listings,
    lulls,
    open_tasks,
    turn_lists,
    usage_groups,
    version_lists,
)
from noeta_server.store.queries.timelines import Timelines
from noeta_server.store.replicas import Replicas
from noeta_server.store.tasks import (
    appends,
    budgets,
    creation,
    dismissals,
    outcomes,
    posting,
    retries,
    spending,
    unknowns,
)
from noeta_server.store.tasks.delivery import broadcasts
from noeta_server.store.tasks.limits import registry as limits
from noeta_server.store.tasks.limits import reports, upkeep
from noeta_server.store.tasks.placement import eligibility
from noeta_server.store.tasks.placement.eligibility import Fleet
from noeta_server.store.tasks.records import blobs, pages, secrets, snapshots, successors
from noeta_server.store.tasks.records.logs import PAGE_BYTES
from noeta_server.store.tasks.records.pages import Page
from noeta_server.store.txn.batch import Batch, Settings
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.parts import Parts
from noeta_server.store.txn.prices import NO_PRICES, Prices
from noeta_server.store.txn.rows import TaskRow
from noeta_server.store.txn.wakeups import Follower, Wakeups
from noeta_server.store.txn.writer import Writer
from noeta_server.store.verify import verification
from noeta_server.store.webhooks import registry
from noeta_server.store.webhooks.messages import Subscribers
from noeta_server.store.webhooks.sender import Sender
from noeta_server.telemetry import metrics

if TYPE_CHECKING:
    from noeta_server.store.db.postgres import Postgres

_Request = TypeVar("_Request")
_Response = TypeVar("_Response")


@asynccontextmanager
async def open_store(
    db_url: str,
    *,
    clock: Callable[[], float] | None = None,
    lease_s: float = LEASE_S,
    prices: Prices = NO_PRICES,
    retain_s: float | None = None,
    secrets_key: Callable[[], str] = no_key,
) -> AsyncIterator["Store"]:
    """Open a SQLite or PostgreSQL URL, creating or migrating it. Raises CannotOpen with a one-line cause."""
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(open_database(db_url))
        wakeups, clock = Wakeups(), clock or database.now
        subscribers = Subscribers(shared=is_postgres(db_url))
        writer = await stack.enter_async_context(
            Writer(
                database,
                wakeups,
                claims.claim,
                clock,
                Settings(
                    lease_s,
                    await database.read(upkeep.read_limited),
                    prices,
                    on_milestones=subscribers.enqueue,
                ),
            )
        )
        parts = Parts(writer)
        jobs = Jobs(database, writer, parts, shared=is_postgres(db_url))
        sender = await stack.enter_async_context(Sender(database, writer, subscribers))
        janitor = await stack.enter_async_context(
            Janitor(database, writer, wakeups, parts, jobs, retain_s, sender, shared=is_postgres(db_url))
        )
        store = Store(database, writer, wakeups, janitor, parts, jobs, Vault(secrets_key))
        if is_postgres(db_url):
            store.postgres = cast("Postgres", database)
            await stack.enter_async_context(Replicas(store.postgres, writer, janitor, wakeups))
        if metrics.meters:
            stack.enter_context(metrics.meters.watching(lambda: database.read(backlog.read_gauges, clock())))
        yield store


class Store:
    """A write returns once it is durable, and is safe to repeat after Unavailable."""

    def __init__(
        self,
        database: Database,
        writer: Writer,
        wakeups: Wakeups,
        janitor: Janitor,
        parts: Parts,
        jobs: Jobs,
        vault: Vault,
    ) -> None:
        self._vault = vault
        self.wakeups = wakeups
        self.janitor = janitor
        # Set when other stores may share the database.
        self.postgres: Postgres | None = None
        self._database = database
        self._read = database.read
        self._read_shared = SharedReads(database).read
        self._writer, self._parts, self._jobs = writer, parts, jobs
        self._timelines = Timelines(database, writer)

    async def create(
        self,
        caller: Caller,
        request: pb.CreateRequest,
        follower: Follower | None = None,
        traceparent: str = "",
    ) -> pb.Accepted:
        """Create a task. The commit attaches `follower` to it, which saves the follower a read."""
        task_id = creation.task_id_for(caller, request)
        return await self._accept(
            caller,
            task_id,
            follower,
            lambda batch: creation.create(batch, caller, task_id, request, traceparent),
            await self._seal(caller, request.secrets) if request.secrets else None,
            own_secrets=True,
        )

    async def post(
        self, caller: Caller, request: pb.PostRequest, follower: Follower | None = None
    ) -> pb.Accepted:
        say, sealed = request.body.message, None
        if say.secrets:
            sealed, say.has_secrets = await self._seal(caller, say.secrets), True
            say.ClearField("secrets")
        return await self._accept(
            caller, request.task_id, follower, lambda batch: posting.post(batch, caller, request), sealed
        )

    async def _seal(self, caller: Caller, values: Mapping[str, str]) -> bytes:
        """Refuses if the database's secrets have another key, since no store could then read them all."""
        if stored := await self._read(secrets.sample):
            self._vault.open(*stored)
        return self._vault.seal(caller.namespace, values)

    async def get_secrets(self, caller: Caller, request: pb.GetSecretsRequest) -> pb.GetSecretsResponse:
        sealed = await self._read(secrets.read, caller.namespace, request)
        return pb.GetSecretsResponse(secrets=self._vault.open(caller.namespace, sealed) if sealed else None)

    async def _accept(
        self,
        caller: Caller,
        task_id: str,
        follower: Follower | None,
        write: Callable[[Batch], pb.Accepted],
        sealed: bytes | None = None,
        *,
        own_secrets: bool = False,
    ) -> pb.Accepted:
        def write_and_follow(batch: Batch) -> pb.Accepted:
            accepted = write(batch)
            if sealed and not accepted.repeat:
                seq = 0 if own_secrets else accepted.inbox_seq
                secrets.put(batch, caller.namespace, [accepted.task_id], seq, sealed)
            if follower is not None and (task := batch.tasks.find(caller.namespace, accepted.task_id)):
                batch.outbox.followers.append((follower, task))
            return accepted

        accepted = await self._writer.submit(write_and_follow, caller.namespace, [task_id])
        if follower is not None and follower.name is None:
            # A repeated create names a task that has been deleted, whose successors go on.
            self.wakeups.attach(follower, (caller.namespace, accepted.task_id))
            follower.request_read()
        return accepted

    async def retry(self, caller: Caller, request: pb.RetryRequest) -> pb.Accepted:
        await retries.let_descendants_stop(self._database, self.wakeups, caller, request.task_id)
        return await self._retry_now(caller, request)

    async def _retry_now(self, caller: Caller, request: pb.RetryRequest) -> pb.Accepted:
        sealed = await self._seal(caller, request.secrets) if request.secrets else None
        return await self._accept(
            caller,
            request.task_id,
            None,
            lambda batch: retries.retry(batch, caller, request),
            sealed,
            own_secrets=True,
        )

    async def resolve(self, caller: Caller, request: pb.ResolveRequest) -> pb.Accepted:
        if request.dismiss_failure:
            return await self._writer.submit(
                lambda batch: dismissals.dismiss(batch, caller, request), caller.namespace, [request.task_id]
            )
        found = await self._read(unknowns.find, caller.namespace, request)
        return await self._writer.submit(
            lambda batch: unknowns.resolve(batch, caller, request, found),
            caller.namespace,
            [found.call.task_id],
        )

    async def set_budget(self, caller: Caller, request: pb.SetBudgetRequest) -> pb.SetBudgetResponse:
        response = await self._writer.submit(
            lambda batch: budgets.set_budget(batch, caller, request), caller.namespace, [request.task_id]
        )
        # A wait that follows must not find a descendant that is still stalled on the old budget.
        await broadcasts.finish(self._database, self._parts, (caller.namespace, response.accepted.task_id))
        return response

    async def explain(self, caller: Caller, request: pb.ExplainRequest) -> pb.ExplainResponse:
        return await self._read_with_fleet(explanations.explain, caller.namespace, request.task_id)

    async def get_timeline(self, caller: Caller, request: pb.GetTimelineRequest) -> pb.GetTimelineResponse:
        return await self._timelines.get(caller.namespace, request)

    async def get_usage(self, caller: Caller, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
        return await self._read(
            spending.get_usage, caller.namespace, request.task_id, self._writer.settings.prices
        )

    def cost_of(self, models: Iterable[pb.ModelUsage]) -> float | None:
        """US dollars, or None if any of the models has no price."""
        costs = [self._writer.settings.prices.cost(each.model, each.usage) for each in models]
        return None if None in costs else sum(filter(None, costs))

    async def list_open_tasks(
        self, caller: Caller, request: pb.ListOpenTasksRequest
    ) -> pb.ListOpenTasksResponse:
        return await self._read(open_tasks.list_open, caller.namespace, request, self._writer.clock())

    async def register(self, caller: Caller, request: pb.RegisterRequest) -> pb.RegisterResponse:
        response = await self._writer.submit(lambda batch: runners.register(batch, caller.namespace, request))
        await self.janitor.reroute_promptly()
        return response

    async def claim(self, caller: Caller, request: pb.ClaimRequest) -> pb.ClaimResponse:
        """Waits up to `request.wait_seconds` for a task."""
        return await self._writer.claim(caller.namespace, request)

    async def append(self, caller: Caller, request: pb.AppendRequest) -> pb.AppendResponse:
        entries = request.entries[:]
        try:
            return await self._append(caller, entries)
        except Internal as fault:
            if len(entries) == 1:
                failed = pb.AppendResult(failure=fault.failure())
                return pb.AppendResponse(results=[failed], now=self._writer.clock())
        # One entry broke the transaction. Each is now tried alone, so that only that one fails.
        response = pb.AppendResponse()
        for entry in entries:
            response.MergeFrom(await self.append(caller, pb.AppendRequest(entries=[entry])))
        return response

    async def _append(self, caller: Caller, entries: Sequence[pb.AppendEntry]) -> pb.AppendResponse:
        return await self._writer.submit(
            lambda batch: appends.append(batch, caller.namespace, entries),
            caller.namespace,
            [entry.task_id for entry in entries],
        )

    async def renew(self, caller: Caller, request: pb.RenewRequest) -> pb.RenewResponse:
        return await self._writer.submit(
            lambda batch: runners.renew(batch, caller.namespace, request),
            caller.namespace,
            [lease.task_id for lease in request.leases],
            urgent=True,
        )

    async def can_write(self) -> bool:
        """Raises Unavailable if a write's transaction cannot be made."""
        return await self._writer.submit(lambda batch: bool(batch.db.scalar(select(1))), urgent=True)

    async def release(self, caller: Caller, request: pb.ReleaseRequest) -> pb.ReleaseResponse:
        return await self._writer.submit(
            lambda batch: runners.release(batch, caller.namespace, request),
            caller.namespace,
            [lease.task_id for lease in request.leases],
        )

    async def unread_notices(self, caller: Caller, runner: pb.RunnerIdentity) -> list[pb.InboxWord]:
        """Read which of the runner's tasks have unread items.

        To miss none, enter `wakeups.inbox_notices` first.
        """
        return await self._read(runners.unread_notices, caller.namespace, runner)

    async def read_page(
        self,
        caller: Caller,
        task_id: str,
        after: int = 0,
        through: int | None = None,
        fork_id: str = "",
        size: int = PAGE_BYTES,
    ) -> Page:
        """The next events after `after`: up to `size` bytes or one larger event, and none at the end."""
        return await self._read_shared(
            pages.read_page, caller.namespace, task_id, after, through, fork_id, size
        )

    async def outcome(
        self, caller: Caller, task_id: str, follower: Follower | None = None
    ) -> pb.Outcome | None:
        """Return the task's outcome, if it has one.

        With a `follower`, this reads only if `needs_read` is set.
        """
        if follower is not None:
            if follower.outcome is not None or not follower.needs_read:
                return follower.outcome
            follower.needs_read = False
        return await self._read_shared(outcomes.read_outcome, caller.namespace, task_id)

    async def newest_id(self, caller: Caller, task_id: str) -> str:
        """The id of the newest task in this one's line."""
        return (await self._read(successors.read_newest, caller.namespace, task_id)).id

    async def get_task(self, caller: Caller, request: pb.GetTaskRequest) -> pb.GetTaskResponse:
        return await self._read(listings.get_task, caller.namespace, request)

    async def list_tasks(self, caller: Caller, request: pb.ListTasksRequest) -> pb.ListTasksResponse:
        await self._prepare_search(request.text)
        return await self._read(listings.list_tasks, caller.namespace, request)

    async def _prepare_search(self, text: str) -> None:
        if text:
            await self.janitor.indexer.catch_up()

    async def sum_usage(self, caller: Caller, request: pb.SumUsageRequest) -> pb.SumUsageResponse:
        await self._prepare_search(request.filter.text)
        return await usage_groups.sum_usage(
            self._database, caller.namespace, request, self._writer.settings.prices
        )

    def now(self) -> float:
        return self._writer.clock()

    async def get_activity(self, caller: Caller, query: activity.Query) -> pb.GetActivityResponse:
        return await self._read(activity.get_activity, caller.namespace, query, self._writer.settings.prices)

    async def _in_bulk(
        self, caller: Caller, request: bulk.Request, scope: bulk.Scope, act: bulk.Action
    ) -> pb.BulkResult:
        await self._prepare_search(request.filter.text)
        return await bulk.run(self._database, caller.namespace, request, scope, act)

    async def cancel_tasks(self, caller: Caller, request: pb.CancelTasksRequest) -> pb.BulkResult:
        body = pb.InboxBody(cancel=pb.Cancel(reason=request.reason, force=request.force))
        act = bulk.one_by_one(lambda task_id: self.post(caller, pb.PostRequest(task_id=task_id, body=body)))
        return await self._in_bulk(caller, request, bulk.LIVE, act)

    async def retry_tasks(self, caller: Caller, request: pb.RetryTasksRequest) -> pb.BulkResult:
        async def act(ids: Sequence[str]) -> Mapping[str, NoetaError]:
            # Only a parent has descendants to wait for, so the other tasks need no read of their own.
            parents = await self._database.read(retries.with_children, caller.namespace, ids)

            def retry(task_id: str) -> Awaitable[pb.Accepted]:
                one = pb.RetryRequest(task_id=task_id, dedupe_key=request.dedupe_key)
                return self.retry(caller, one) if task_id in parents else self._retry_now(caller, one)

            return await bulk.one_by_one(retry)(ids)

        return await self._in_bulk(caller, request, bulk.FAILED, act)

    async def delete_tasks(self, caller: Caller, request: pb.DeleteTasksRequest) -> pb.BulkResult:
        act = partial(deletion.delete_trees, self._jobs, caller.namespace)
        return await self._in_bulk(caller, request, bulk.ENDED, act)

    async def locate_turn(self, caller: Caller, task_id: str, message_id: str) -> tuple[pb.Turn, TaskRow]:
        return await self._read(turn_lists.locate, caller.namespace, task_id, message_id)

    async def list_turns(self, caller: Caller, request: pb.ListTurnsRequest) -> pb.ListTurnsResponse:
        return await self._read(turn_lists.list_turns, caller.namespace, request)

    async def list_pending(self, caller: Caller, request: pb.ListPendingRequest) -> pb.ListPendingResponse:
        return await self._read(listings.list_pending, caller.namespace, request)

    async def list_agents(self, caller: Caller) -> pb.ListAgentsResponse:
        return await self._read(listings.list_agents, caller.namespace)

    async def list_versions(self, caller: Caller, request: pb.ListVersionsRequest) -> pb.ListVersionsResponse:
        return await self._read_with_fleet(version_lists.list_versions, caller.namespace, request)

    async def _read_with_fleet(
        self,
        query: Callable[[Connection, str, _Request, Fleet], _Response],
        namespace: str,
        request: _Request,
    ) -> _Response:
        return await self._read(
            lambda db: query(db, namespace, request, eligibility.read_fleet(db, namespace, self._writer))
        )

    async def read_lull(self) -> lulls.Lull | None:
        """Do what has fallen due, and then say what the store waits for. None means that it is busy."""
        self._writer.look_for_work()
        await self.janitor.fire()
        await self.janitor.sweep()
        await self.janitor.tend_limits()
        awaited = self.wakeups.awaited()
        lull = await self._read(lulls.read_lull, self._writer, {each.name for each in awaited if each.name})
        return lull if awaited == self.wakeups.awaited() else None

    async def list_runners(self, caller: Caller) -> pb.ListRunnersResponse:
        alive_since = self._writer.clock() - self._writer.settings.lease_s
        return await self._read(listings.list_runners, caller.namespace, alive_since)

    async def create_token(
        self, caller: Caller, request: pb.CreateTokenRequest, digest: bytes
    ) -> pb.TokenInfo:
        return await self._writer.submit(lambda batch: tokens.create(batch, request, digest, caller.name))

    async def revoke_token(self, namespace: str, name: str) -> bytes | None:
        return await self._writer.submit(lambda batch: tokens.revoke(batch, namespace, name))

    async def list_tokens(self, request: pb.ListTokensRequest) -> pb.ListTokensResponse:
        return await self._read(tokens.list_page, request)

    async def add_webhook(self, caller: Caller, request: pb.AddWebhookRequest, secret: bytes) -> pb.Webhook:
        return await self.janitor.sender.add(caller, request, secret)

    async def list_webhooks(self, namespace: str) -> pb.ListWebhooksResponse:
        return await self._read(registry.list_all, namespace)

    async def remove_webhook(self, namespace: str, webhook_id: str) -> bool:
        return await self._writer.submit(lambda batch: registry.remove(batch, namespace, webhook_id))

    async def find_callers(self, digests: Sequence[bytes]) -> dict[bytes, Caller]:
        """Map each hash that belongs to a valid token, session or sign-in link to its caller."""
        now = self._writer.clock()
        return await self._read(lambda db: tokens.find(db, digests) | sessions.find(db, digests, now))

    async def create_link(self, caller: Caller, digest: bytes) -> float:
        return await self._writer.submit(
            lambda batch: sessions.create_link(batch, caller.token_digest, digest)
        )

    async def redeem_link(self, caller: Caller, digest: bytes) -> float | None:
        return await self._writer.submit(
            lambda batch: sessions.redeem_link(batch, caller.session_digest, digest)
        )

    async def end_session(self, caller: Caller) -> None:
        await self._writer.submit(lambda batch: sessions.end(batch, caller.session_digest))

    async def put_schedule(self, caller: Caller, request: pb.PutScheduleRequest) -> pb.Schedule:
        return await self._writer.submit(lambda batch: schedules.put(batch, caller.namespace, request))

    async def pause_schedule(self, caller: Caller, name: str, paused: bool) -> pb.Schedule:
        return await self._writer.submit(
            lambda batch: schedules.set_paused(batch, caller.namespace, name, paused)
        )

    async def delete_schedule(self, caller: Caller, name: str) -> bool:
        return await self._writer.submit(lambda batch: schedules.remove(batch, caller.namespace, name))

    async def list_schedules(
        self, caller: Caller, request: pb.ListSchedulesRequest
    ) -> pb.ListSchedulesResponse:
        return await self._read(schedules.list_page, caller.namespace, request)

    async def set_limit(self, caller: Caller, request: pb.SetLimitRequest) -> pb.Limit:
        await self._writer.submit(lambda batch: limits.put(batch, caller.namespace, request))
        return await self._read(reports.read_one, caller.namespace, request, self._writer.clock())

    async def delete_limit(self, caller: Caller, request: pb.DeleteLimitRequest) -> bool:
        return await self._writer.submit(lambda batch: limits.remove(batch, caller.namespace, request))

    async def list_limits(self, caller: Caller) -> pb.ListLimitsResponse:
        return await self._read(reports.list_all, caller.namespace, self._writer.clock())

    def verify(self, caller: Caller, request: pb.VerifyRequest) -> AsyncIterator[pb.VerifyResponse]:
        return verification.verify(self._database, self._writer, caller.namespace, request)

    async def delete_tree(self, caller: Caller, root_id: str) -> int:
        return await deletion.delete_tree(self._jobs, caller.namespace, root_id)

    async def backup(self, path: Path) -> None:
        await backup.copy_to(self._database, path)

    async def export(self, caller: Caller, task_ids: Sequence[str], path: Path) -> None:
        with path.open("wb") as file:
            await self._read(exporting.export, caller.namespace, task_ids, file)

    async def import_lines(
        self, caller: Caller, lines: Iterable[Line], bare_id: str, folder: Path
    ) -> pb.ImportResponse:
        """`lines` is read on another thread, and `folder` is for working files."""
        return await importing.run(self._jobs, caller.namespace, lines, bare_id, folder)

    async def put_blob(self, caller: Caller, data: bytes, task_id: str = "") -> pb.PutBlobResponse:
        blob_id = (await asyncio.to_thread(hashlib.sha256, data)).hexdigest()
        await blobs.upload(self._writer, self._parts, caller.namespace, blob_id, data, task_id)
        return pb.PutBlobResponse(blob_id=blob_id, size=len(data))

    async def get_blob(self, caller: Caller, request: pb.GetBlobRequest) -> AsyncIterator[pb.GetBlobResponse]:
        """Return the requested range in chunks that are ready to send. There is always at least one."""
        size = await self._read(blobs.size_of, caller.namespace, request.blob_id)
        for start, end in blobs.spans(request, size):
            chunk = await self._read(blobs.read_span, caller.namespace, request.blob_id, start, end)
            yield pb.GetBlobResponse(chunk=chunk, size=size)

    async def put_snapshot(
        self, caller: Caller, request: pb.PutSnapshotRequest, data: bytes
    ) -> pb.PutSnapshotResponse:
        """`request` is the upload's first message, and `data` all of its bytes."""
        await self._writer.submit(lambda batch: snapshots.put(batch, caller.namespace, request, data))
        return pb.PutSnapshotResponse()

    async def get_snapshot(self, caller: Caller, request: pb.GetSnapshotRequest) -> tuple[int, bytes] | None:
        """Return the seq that the task's snapshot was taken at, and the snapshot's bytes."""
        return await self._read(snapshots.get, caller.namespace, request)
