"""The terms that a task is found by: its labels, and the words of its first message.

A term is a 64-bit hash that includes the namespace, so both databases match exactly the same text. Labels are
indexed with the task. Words are many, so a write only queues the text, and queries/indexer.py does the rest.
"""

import hashlib
import re
import unicodedata
from collections.abc import Mapping

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.limits import SEARCHED_CHARS
from noeta_server.store.db.statements import insert_into
from noeta_server.store.db.tables import index_queue, terms
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# Chinese and Japanese put no spaces between words, so each of their characters counts as a word.
_UNSPACED = r"\u3041-\u30fa\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ADD, _QUEUE = insert_into(terms), insert_into(index_queue)
_decode = msgspec.json.Decoder(dict[str, str]).decode


def encode_labels(labels: Mapping[str, str]) -> str | None:
    return msgspec.json.encode(dict(labels), order="sorted").decode() if labels else None


def decode_labels(stored: str | None) -> dict[str, str]:
    return _decode(stored) if stored else {}


def labels_of(task: TaskRow) -> dict[str, str]:
    return decode_labels(task.labels)


def words_in(text: str) -> set[str]:
    # Turkish pairs a dotted capital with "i" and a dotless small letter with "I", which casefold does not.
    folded = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i").replace("\u0131", "i")
    return set(_WORD.findall(unicodedata.normalize("NFC", folded)))


def _term(*parts: str) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(parts).encode(), digest_size=8).digest(), signed=True)


def for_labels(namespace: str, labels: Mapping[str, str]) -> set[int]:
    return {_term(namespace, key, value) for key, value in labels.items()}


def for_words(namespace: str, text: str) -> set[int]:
    return {_term(namespace, word) for word in words_in(text)}


def searched_text(say: pb.Say) -> str:
    return " ".join(block.text[:SEARCHED_CHARS] for block in say.message.content)[:SEARCHED_CHARS]


def add_task(batch: Batch, task: TaskRow, text: str = "") -> None:
    """Index a new task. `text` is for a task that takes its first message over from another."""
    if task.labels:
        for term in for_labels(task.namespace, labels_of(task)):
            batch.db.defer(_ADD, (task.key, term))
    batch.db.defer(_QUEUE, (task.key, False, text.encode()))


def add_message(batch: Batch, task: TaskRow, say: pb.Say) -> None:
    batch.db.defer(_QUEUE, (task.key, True, searched_text(say).encode()))
