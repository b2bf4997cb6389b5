"""What the store tells webhooks, and how it keeps trying."""

import base64
from ipaddress import IPv4Address

import pytest

from noeta_client import v1 as pb
from noeta_server.store import ROOT, open_store
from noeta_server.store.webhooks import queue
from noeta_server.store.webhooks.addresses import check_address, check_url
from noeta_server.store.webhooks.messages import DEFAULT_EVENTS
from tests.support.servers.empty_databases import ensure_sqlite
from tests.support.servers.receiver import receiving
from tests.support.stores import User, Worker, asking, blocked, child, ended, turn_over

KEY = b"k" * 32
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def db_url(request, tmp_path):
    shared = request.param == "postgres"
    return request.getfixturevalue("postgres_url") if shared else ensure_sqlite(tmp_path)


async def add(store, url, namespace="default", events=DEFAULT_EVENTS, caller=ROOT):
    request = pb.AddWebhookRequest(url=url, namespace=namespace, events=events)
    return await store.add_webhook(caller, request, KEY)


async def listed(store, until=lambda webhook: True, namespace="default"):
    while not until(webhook := (await store.list_webhooks(namespace)).webhooks[0]):
        await store.janitor.sender.send_due()
    return webhook


async def end_one(user, worker):
    task = await user.create()
    await (await worker.one()).append(ended(answer="ok"))
    return task


async def test_each_event_reaches_those_who_asked_for_it(store, user, worker):
    async with receiving() as usual, receiving() as children, receiving() as neighbour:
        await add(store, usual.url)
        await add(store, children.url, events=["child.ended"])
        await add(store, neighbour.url, "other")
        root = await user.create(labels={"customer": "c41"})
        await (await worker.one()).append(asking("c1"), children=[child("kid")])
        await (await worker.one()).append(ended())
        failed = pb.Event(extension_recorded={"core": {"turn_failed": {"reason": "refusal", "detail": "no"}}})
        await (await worker.one()).append(asking("c1"))
        await user.answer(root, "c1")
        await (await worker.one()).append(turn_over(), results=[failed])
        stuck = await user.create()
        await (await worker.one()).append(blocked())
        first = await user.create()
        await (await worker.one()).go_on()
        await (await worker.one()).append(ended(answer="ok"))
        await listed(store, lambda webhook: not webhook.pending)
        assert usual.posts.qsize() == 4
        told = {(each := await usual.next(SECRET))["type"]: each["data"] for _ in range(4)}
        about = {"task_id": root, "root_id": root, "agent": "desk", "labels": {"customer": "c41"}}
        assert told["request.opened"].items() >= (about | {"request_id": "c1", "prompt": "Pay?"}).items()
        assert told["turn.failed"]["error"] == "refusal: no"
        assert (told["task.blocked"]["task_id"], told["task.blocked"]["cause"]) == (stuck, "replay_conflict")
        assert (told["task.ended"]["first_id"], told["task.ended"]["status"]) == (first, "done")
        assert (await children.next(SECRET))["data"].items() >= {"task_id": "kid", "root_id": root}.items()
        assert not (await listed(store, namespace="other")).pending and neighbour.posts.empty()


async def test_a_redirect_is_a_failure_and_is_retried_until_it_is_too_old(store, user, worker, clock):
    async with receiving(307) as moved, receiving() as elsewhere:
        moved.extra_headers = f"location: {elsewhere.url}\r\n"
        await add(store, moved.url)
        await end_one(user, worker)
        webhook = await listed(store, lambda webhook: webhook.last_error)
        assert (webhook.last_error, webhook.pending, moved.posts.qsize()) == ("HTTP 307", 1, 1)
        clock.now += queue.GIVE_UP_S
        assert (await listed(store, lambda webhook: not webhook.pending)).dropped == 1
        assert await moved.next(SECRET) == await moved.next(SECRET)
        assert elsewhere.posts.empty()


async def test_a_receiver_that_hangs_delays_no_other(store, user, worker):
    async with receiving(None) as hung, receiving() as quick:
        await add(store, hung.url)
        await add(store, quick.url)
        for _ in range(2):
            task = await end_one(user, worker)
            assert (await quick.next(SECRET))["data"]["task_id"] == task
        await hung.next(SECRET)
        webhook = (await store.list_webhooks("default")).webhooks
        assert [(each.pending, each.last_error) for each in webhook if each.url == hung.url] == [(2, "")]


async def test_a_try_times_out(store, user, worker, monkeypatch):
    monkeypatch.setattr("noeta_server.store.webhooks.posting.TIMEOUT_S", 0.1)
    async with receiving(None) as hung:
        await add(store, hung.url)
        await end_one(user, worker)
        assert "no answer within" in (await listed(store, lambda webhook: webhook.last_error)).last_error


async def test_messages_are_bounded_and_go_with_their_task_or_webhook(store, user, worker, monkeypatch):
    monkeypatch.setattr(queue, "MOST_PENDING", 2)
    async with receiving(500) as broken:
        added = await add(store, broken.url)
        tasks = [await end_one(user, worker) for _ in range(3)]
        assert (await listed(store, lambda webhook: webhook.dropped)).pending == 2
        await store.delete_tree(user.caller, tasks[-1])
        assert (await listed(store)).pending == 1
        assert [await store.remove_webhook(each, added.id) for each in ("other", "default")] == [False, True]


async def test_a_tenants_webhook_is_checked_again_when_it_is_sent(store, user, worker):
    async with receiving() as private:
        await add(store, f"http://localhost:{private.port}/", caller=user.caller)
        await end_one(user, worker)
        assert "not public" in (await listed(store, lambda webhook: webhook.last_error)).last_error
        assert private.posts.empty()


@pytest.mark.long
async def test_stores_share_the_work(postgres_url):
    async with open_store(postgres_url) as one, open_store(postgres_url) as other, receiving() as receiver:
        user, worker = User(other), await Worker(other).start()
        await end_one(user, worker)
        await add(one, receiver.url)
        tasks = [await end_one(user, worker) for _ in range(20)]
        await listed(one, lambda webhook: not webhook.pending)
        told = [await receiver.next(SECRET) for _ in range(receiver.posts.qsize())]
        assert sorted(each["data"]["task_id"] for each in told) == sorted(tasks)


def test_addresses_are_judged_without_a_connection():
    link_local = IPv4Address("169.254.7.7")
    wrapped = [f"::ffff:{link_local}", f"64:ff9b::{link_local}", "2002:a9fe:707::"]
    for address in [str(link_local), "fe80::7", "0.0.0.0", "224.0.0.7", *wrapped]:
        for private in (True, False):
            with pytest.raises(ValueError, match="link-local"):
                check_address(address, private=private)
    for address in ["127.0.0.1", "::1", "10.0.0.7", "100.64.0.7", "fd00::7", "::ffff:10.0.0.7"]:
        check_address(address, private=True)
        with pytest.raises(ValueError, match="not public"):
            check_address(address, private=False)
    check_address("11.0.0.7", private=False)
    for url in [
        "",
        "ftp://a.test",
        "http://",
        "http://u:p@a.test",
        "http://a.test:x",
        "http://a.test/\n",
        "http://[fe80::7]",
    ]:
        with pytest.raises(ValueError, match=r"\w"):
            check_url(url, private=True)
