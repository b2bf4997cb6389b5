"""Reading an import into a database of its own, where it is checked and its rows are built."""

import hashlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Connection, Table, insert, select

from noeta_client import v1 as pb
from noeta_client.contract.limits import BLOB_BYTES, MIB
from noeta_client.errors import InvalidRequest, NoetaError
from noeta_server.store.archive.exporting import VERSION
from noeta_server.store.archive.staged_log import Earlier, StagedLog
from noeta_server.store.db import tables
from noeta_server.store.db.scratch import scratch_database
from noeta_server.store.db.statements import Args
from noeta_server.store.dispatch.cron import next_firing
from noeta_server.store.tasks.records import blobs
from noeta_server.store.tasks.records.origins import Origin
from noeta_server.store.tasks.records.stepping import Window, windows
from noeta_server.store.tasks.tallies import keeping
from noeta_server.store.txn.batch import scratch_batch
from noeta_server.store.verify import projections
from noeta_server.store.verify.replay import Replay

# Rows are written once their lines add up to the first size. Each line counts as its content plus the second.
_UNWRITTEN_BYTES, _LINE_BYTES = MIB, 256

# A line's number, and what it holds.
Line = tuple[int, pb.ArchiveLine | pb.Recorded]


class BadLine(InvalidRequest):
    def __init__(self, number: int, fault: object) -> None:
        super().__init__(f"Nothing was imported: line {number}: {fault}")


@contextmanager
def at_line(number: int) -> Iterator[None]:
    try:
        yield
    except BadLine:
        raise
    except NoetaError as error:
        raise BadLine(number, error) from None


@dataclass
class Staged:
    """An import that has been read into `db`. A log's key there is its position in the file, from 1."""

    db: Connection
    namespace: str
    # The line at which each log starts.
    starts: list[int] = field(default_factory=list)
    earlier: Earlier = field(default_factory=Earlier)
    # The file's only log, if it is a bare one.
    bare: StagedLog | None = None

    def rows(self, table: Table) -> Generator[Args, None, None]:
        with self.db.execute(select(table).order_by(*table.primary_key)) as rows:
            yield from map(tuple, rows)


def stage(staged: Staged, lines: Iterable[Line], bare_id: str) -> None:
    """Raises BadLine for the first fault."""
    reader, number = _Reader(staged, bare_id), 1
    for number, line in lines:
        with at_line(number):
            reader.read(number, line)
    with at_line(number):
        reader.finish()
    origins = {origin.key: origin for origin in staged.earlier.origins.values()}
    with scratch_database() as scratch:
        for window in windows(staged.db, list(origins)):
            _build_rows(staged, scratch, window, [origins[key] for key in window.keys])


def _build_rows(staged: Staged, scratch: Connection, window: Window, origins: Iterable[Origin]) -> None:
    batch, built = scratch_batch(staged.db), []
    for origin in origins:
        with at_line(staged.starts[origin.key - 1]):
            rows = _derive(scratch, window, origin)
        if version := staged.earlier.versions.get(origin.id):
            rows.wanted.agent_version, rows.wanted.pinned = version, bool(origin.pinned_to)
        batch.tasks.add(rows.wanted)
        rows.write_entries(batch)
        rows.index.add(batch)
        keeping.add(batch, rows.wanted, rows.counted)
        built.append(rows)
    projections.find_unposted(batch.db, staged.namespace, built)
    for rows in built:
        batch.now = rows.wanted.updated_at
        rows.post_missing(batch)
    batch.db.flush()


def _derive(scratch: Connection, window: Window, origin: Origin) -> projections.Comparison:
    replay = Replay(scratch, origin)
    while not replay.step(window):
        pass
    if replay.violations:
        raise InvalidRequest(f"task {origin.id}: {replay.violations[0].detail}")
    return projections.Comparison(window, replay)


class _Reader:
    def __init__(self, staged: Staged, bare_id: str) -> None:
        self._staged, self._bare_id = staged, bare_id
        # This batch's time is zero. Imported blobs therefore look old, and are deleted with their last task.
        self._batch = scratch_batch(staged.db)
        self._count = self._unwritten = 0
        self._ended = False
        self._log: StagedLog | None = None
        self._blob_id, self._blob = "", bytearray()

    def read(self, number: int, line: pb.ArchiveLine | pb.Recorded) -> None:
        if self._ended:
            raise InvalidRequest("the export has already ended; import one export at a time")
        if self._blob_id and not (isinstance(line, pb.ArchiveLine) and line.blob.id == self._blob_id):
            raise InvalidRequest(f"the rest of blob {self._blob_id} is missing")
        if not self._count:
            self._begin(number, line)
        if isinstance(line, pb.Recorded):
            self._open_log().add_event(line)
        elif self._staged.bare:
            raise InvalidRequest("a bare log may hold only events")
        elif self._count:
            self._other(number, line)
        self._count += 1
        self._unwritten += line.ByteSize() + _LINE_BYTES
        if self._unwritten > _UNWRITTEN_BYTES:
            if self._log is not None:
                self._log.write_row()
            self._batch.db.flush()
            self._unwritten = 0

    def finish(self) -> None:
        if not self._count:
            raise InvalidRequest("the file is empty")
        if not (self._staged.bare or self._ended):
            raise InvalidRequest("the export stops here, without its end line; it has been cut short")
        self._close_log()
        self._batch.db.flush()

    def _begin(self, number: int, line: pb.ArchiveLine | pb.Recorded) -> None:
        if isinstance(line, pb.Recorded):
            self._staged.bare = self._start_log(number, pb.ArchivedTask(id=self._bare_id), bare=True)
        elif not line.HasField("start"):
            raise InvalidRequest("a file must begin with an export's start line, or with an event")
        elif line.start.version != VERSION:
            raise InvalidRequest(f"the export is of version {line.start.version}; upgrade Noeta")
        elif self._bare_id:
            raise InvalidRequest("an export keeps its own ids; give an id only for a bare log")

    def _other(self, number: int, line: pb.ArchiveLine) -> None:
        kind = line.WhichOneof("line")
        if kind == "post":
            self._open_log().add_post(line.post)
            return
        self._close_log()
        if kind == "task":
            self._start_log(number, line.task)
        elif kind == "blob":
            self._add_piece(line.blob)
        elif kind == "agent":
            self._add_named(tables.agents, line.agent.name, info=line.agent.SerializeToString())
        elif kind == "schedule":
            self._add_schedule(line.schedule)
        elif kind == "start":
            raise InvalidRequest("a second export starts here; import one export at a time")
        elif line.end.lines != self._count:
            raise InvalidRequest(f"the export had {line.end.lines} lines before this one, not {self._count}")
        self._ended = kind == "end"

    def _start_log(self, number: int, head: pb.ArchivedTask, *, bare: bool = False) -> StagedLog:
        staged = self._staged
        staged.starts.append(number)
        self._log = StagedLog(self._batch, staged.namespace, staged.earlier, head, bare=bare)
        return self._log

    def _open_log(self) -> StagedLog:
        if self._log is None:
            raise InvalidRequest("this belongs to no task; a task line must come before it")
        return self._log

    def _close_log(self) -> None:
        if self._log is not None:
            with at_line(self._staged.starts[-1]):
                self._log.close()
            self._log = None

    def _add_piece(self, piece: pb.ArchivedBlob) -> None:
        if piece.size > BLOB_BYTES:
            raise InvalidRequest(f"blob {piece.id} is larger than {BLOB_BYTES:,} bytes")
        self._blob_id = piece.id
        self._blob += piece.data
        if len(self._blob) >= piece.size:
            if hashlib.sha256(self._blob).hexdigest() != piece.id:
                raise InvalidRequest(f"the bytes of blob {piece.id} do not have that hash")
            blobs.put(self._batch, self._staged.namespace, piece.id, self._blob, "")
            self._blob_id, self._blob = "", bytearray()

    def _add_schedule(self, schedule: pb.Schedule) -> None:
        definition = schedule.definition
        next_firing(definition.cron, definition.time_zone, 0.0)
        next_at = schedule.next_at if schedule.HasField("next_at") else None
        self._add_named(
            tables.schedules, definition.name, next_at=next_at, payload=schedule.SerializeToString()
        )

    def _add_named(self, table: Table, name: str, **values: object) -> None:
        db = self._staged.db
        if db.scalar(select(table.c.name).where(table.c.name == name)) is not None:
            raise InvalidRequest(f"{name!r} is among the {table.name} twice")
        db.execute(insert(table).values(namespace=self._staged.namespace, name=name, **values))
