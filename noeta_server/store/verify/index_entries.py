"""Comparing the terms that find a task with those that its log gives, and repairing them."""

from sqlalchemy import delete, select

from noeta_server.store.db import tables
from noeta_server.store.db.statements import Lookup
from noeta_server.store.db.tables import TERM_OWNER, index_queue
from noeta_server.store.tasks.records import terms
from noeta_server.store.tasks.records.stepping import Window
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

_TERMS = Lookup(lambda keys: select(tables.terms).where(TERM_OWNER.in_(keys)))
_QUEUED = Lookup(lambda keys: select(index_queue).where(index_queue.c.task_key.in_(keys)))


class IndexEntries:
    def __init__(self, window: Window, task: TaskRow, text: str) -> None:
        self._task, self._text = task, text
        self._indexed = {term for _, term in window.rows(_TERMS, task.key)}
        self._queued = [queued for *_, queued in window.rows(_QUEUED, task.key)]

    @property
    def differ(self) -> bool:
        """Words that still wait in the queue count as indexed."""
        namespace = self._task.namespace
        waiting = " ".join(
            self._text if each is None else each.decode(errors="replace") for each in self._queued
        )
        wanted = terms.for_labels(namespace, terms.labels_of(self._task)) | terms.for_words(
            namespace, self._text
        )
        return self._indexed | terms.for_words(namespace, waiting) != wanted

    def add(self, batch: Batch) -> None:
        terms.add_task(batch, self._task, self._text)

    def replace(self, batch: Batch) -> None:
        batch.db.execute(delete(index_queue).where(index_queue.c.task_key == self._task.key))
        batch.db.execute(delete(tables.terms).where(TERM_OWNER.in_([self._task.key])))
        self.add(batch)
