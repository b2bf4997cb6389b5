"""Totalling the model calls of the tasks that pass a filter, by the value of a label."""

from collections import Counter, defaultdict

from sqlalchemy import Connection, select

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_client.contract.usage import add_usage
from noeta_server.store.db.database import Database
from noeta_server.store.db.statements import MOST_IDS
from noeta_server.store.db.tables import tasks
from noeta_server.store.queries import matching
from noeta_server.store.tasks import spending
from noeta_server.store.tasks.records import terms
from noeta_server.store.txn.prices import Prices
from noeta_server.store.txn.rows import TaskRow

# A task's key, its value of the label, and its calls by model.
_Spender = tuple[int, str, list[tuple[str, pb.Usage]]]


async def sum_usage(
    database: Database, namespace: str, request: pb.SumUsageRequest, prices: Prices
) -> pb.SumUsageResponse:
    """This takes many short reads, so that other calls get their turns."""
    listing = matching.as_listing(request.filter)
    counts: Counter[str] = Counter()
    totals: dict[str, dict[str, pb.Usage]] = defaultdict(lambda: defaultdict(pb.Usage))
    while spenders := await database.read(_spenders, namespace, listing, request.by):
        for _, value, bills in spenders:
            counts[value] += 1
            for model, usage in bills:
                add_usage(totals[value][model], usage)
        listing.page_token = str(spenders[-1][0] - 1)
    response, room = pb.SumUsageResponse(), ITEM_BYTES
    for value in sorted(each for each in counts if each >= request.page_token):
        if room < 0:
            response.next_page_token = value
            break
        used = spending.priced(totals[value], prices)
        usd = used.usd if used.HasField("usd") else None
        group = response.groups.add(
            value=value, tasks=counts[value], models=used.models, tokens=used.tokens, usd=usd
        )
        room -= group.ByteSize()
    return response


def _spenders(db: Connection, namespace: str, listing: pb.ListTasksRequest, by: str) -> list[_Spender]:
    keys = matching.newest_keys(db, namespace, listing, MOST_IDS)
    rows = db.execute(select(tasks).where(tasks.c.key.in_(keys)).order_by(tasks.c.key.desc())).all()
    found = (TaskRow(*row) for row in rows)
    return [(task.key, terms.labels_of(task).get(by, ""), list(spending.bills(db, task))) for task in found]
