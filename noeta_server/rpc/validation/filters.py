"""Checks of the filter that chooses tasks."""

import math

from noeta_client import v1 as pb
from noeta_client.contract.labels import check_labels
from noeta_client.contract.limits import FILTER_IDS, SEARCH_WORDS, SEARCHED_CHARS
from noeta_client.contract.names import check_name
from noeta_client.errors import InvalidRequest, TooLarge
from noeta_server.rpc.validation.fields import check_enum
from noeta_server.store.queries import bulk
from noeta_server.store.tasks.records.terms import words_in


def check_filter(chosen: pb.TaskFilter | pb.ListTasksRequest) -> None:
    check_labels(chosen.labels)
    for field in ("agent", "version", "id_prefix"):
        check_name(getattr(chosen, field), field)
    if len(chosen.ids) > FILTER_IDS:
        raise TooLarge(f"There are {len(chosen.ids):,} ids and the limit is {FILTER_IDS}")
    for task_id in chosen.ids:
        check_name(task_id, "Each of ids", required=True)
    for status in chosen.statuses:
        check_enum(status, pb.TaskStatus.DESCRIPTOR, "statuses")
    if not (math.isfinite(chosen.since) and math.isfinite(chosen.until)):
        raise InvalidRequest("since and until must be finite numbers of seconds")
    if len(chosen.text) > SEARCHED_CHARS or len(words := words_in(chosen.text)) > SEARCH_WORDS:
        raise TooLarge(f"text may have at most {SEARCH_WORDS} words and {SEARCHED_CHARS:,} characters")
    if chosen.text and not words:
        raise InvalidRequest("text has no word to look for; only letters and digits count")


def check_turn_filter(request: pb.ListTurnsRequest) -> None:
    check_labels(request.labels)
    check_name(request.task_id, "task_id", required=bool(request.message_id))
    check_name(request.message_id, "message_id")
    for status in request.statuses:
        check_enum(status, pb.TurnStatus.DESCRIPTOR, "statuses")
    if not math.isfinite(request.since):
        raise InvalidRequest("since must be a finite number of seconds")


def check_bulk(request: bulk.Request) -> None:
    check_filter(request.filter)
    check_name(request.page_token, "page_token")
    if not request.filter.ListFields():
        raise InvalidRequest(
            "The filter is empty, and would choose every task; give a label, agent, status, time or text"
        )
