"""SyncClient on a grpcio-testing channel, where the test plays the store and breaks calls at exact points."""

import threading
from concurrent.futures import Future

import grpc_testing
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_testing._channel._invocation import ResponseIteratorCall

import noeta_client
from noeta_client import Image, InvalidRequest, Outcome, SyncClient, TooLarge, Unavailable
from noeta_client import v1 as pb
from noeta_client.connection.home import token_path
from noeta_client.contract.limits import BLOB_BYTES, ITEM_BYTES
from noeta_client.errors import BY_REASON
from noeta_client.v1 import blob_service_pb2, store_service_pb2

SERVICES = [
    store_service_pb2.DESCRIPTOR.services_by_name["StoreService"],
    blob_service_pb2.DESCRIPTOR.services_by_name["BlobService"],
]
METHODS = {method.name: method for service in SERVICES for method in service.methods}
ACCEPTED = {"accepted": {"task_id": "t"}}
DONE = {"outcome": {"task_id": "t", "status": pb.TASK_STATUS_DONE, "answer": "42"}}


class PlayedStore:
    def __init__(self):
        self.channel = grpc_testing.channel(SERVICES, grpc_testing.strict_real_time())
        self.client = SyncClient(token="secret", channel=self.channel)
        self.taken = threading.Semaphore(0)

    def start(self, function, *args, **options):
        """On a daemon thread, so that a client left waiting cannot hang the test run."""
        future = Future()

        def run():
            try:
                future.set_result(function(*args, **options))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def stream(self, name, *responses, code=StatusCode.OK, details="", trailers=()):
        """Take the client's next call, respond, end the call, and return a copy of its request."""
        self.metadata, request, call = self.channel.take_unary_stream(METHODS[name])
        request = type(request).FromString(request.SerializeToString())
        call.send_initial_metadata(())
        for response in responses:
            call.send_response(getattr(pb, f"{name}Response")(**response))
            self.taken.acquire()
        call.terminate(trailers, code, details)
        return request

    def unary(self, name, response=None, code=StatusCode.OK, details="", trailers=()):
        self.metadata, request, call = self.channel.take_unary_unary(METHODS[name])
        request = type(request).FromString(request.SerializeToString())
        call.terminate(getattr(pb, f"{name}Response")(**response or {}), trailers, code, details)
        return request


@pytest.fixture
def store(monkeypatch):
    """grpcio-testing drops unread responses when a call fails, so the store waits until each is taken."""
    store, take = PlayedStore(), ResponseIteratorCall.__next__

    def take_and_tell(call):
        response = take(call)
        store.taken.release()
        return response

    monkeypatch.setattr(ResponseIteratorCall, "__next__", take_and_tell)
    return store


def page(*seqs):
    return {"page": {"events": [{"seq": seq} for seq in seqs]}}


def test_run_is_one_call(store):
    running = store.start(store.client.run, "desk", "a\0\ud83d", config={"max_turns": 2, "id": 2**53 + 1})
    request = store.stream("Create", ACCEPTED, {"heartbeat": {}}, DONE)
    assert running.result() == Outcome("t", "done", "42")
    assert (request.text, request.follow) == ("a\0\ufffd", pb.FOLLOW_OUTCOME)
    assert request.config == pb.TaskConfig(max_turns=2, one_shot=True, extra_json='{"id":9007199254740993}')
    assert ("authorization", "Bearer secret") in store.metadata


@pytest.mark.parametrize(
    ("code", "details"),
    [
        (StatusCode.UNAVAILABLE, "Socket closed"),
        (StatusCode.INTERNAL, "Received RST_STREAM with error code 2"),
        (StatusCode.INTERNAL, "Internal error from Core"),
        (StatusCode.UNKNOWN, "Stream removed"),
        (StatusCode.RESOURCE_EXHAUSTED, "busy"),
        (StatusCode.OK, ""),
    ],
)
def test_run_resends_until_accepted_and_then_watches(store, code, details):
    running = store.start(store.client.run, "desk", "Hello")
    first = store.stream("Create", code=code, details=details)
    assert store.stream("Create", ACCEPTED, code=code, details=details) == first
    assert first.request_id
    assert store.stream("Watch", DONE) == pb.WatchRequest(task_id="t", follow=pb.FOLLOW_OUTCOME)
    assert running.result().answer == "42"


def test_a_resent_post_keeps_its_key_and_a_new_post_gets_another(store):
    sending = store.start(lambda: [store.client.send("t", "Hello") for _ in range(2)])
    lost = store.stream("Post", code=StatusCode.UNAVAILABLE)
    resent, second = store.stream("Post", ACCEPTED), store.stream("Post", ACCEPTED)
    assert [accepted.task_id for accepted in sending.result()] == ["t", "t"]
    assert lost == resent
    assert second.dedupe_key != resent.dedupe_key


@pytest.mark.parametrize(("method", "name"), [("watch", "Watch"), ("events", "Events")])
def test_a_log_resumes_after_the_last_event_received(store, method, name):
    reading = store.start(lambda: list(getattr(store.client, method)("t", after=1)))
    assert store.stream(name, page(2, 3), page(), code=StatusCode.UNAVAILABLE).after_seq == 1
    assert store.stream(name, page(4)).after_seq == 3
    assert [recorded.seq for recorded in reading.result()] == [2, 3, 4]


def test_follow_gives_events_live_text_and_last_the_outcome(store):
    following = store.start(lambda: list(store.client.follow("t", live_text=True)))
    store.stream("Watch", page(1), {"heartbeat": {}}, {"live_text": {"text": "4"}})
    request = store.stream("Watch", page(2), DONE)
    assert request == pb.WatchRequest(task_id="t", after_seq=1, follow=pb.FOLLOW_EVENTS, live_text=True)
    expected = [pb.Recorded(seq=1), pb.LiveText(text="4"), pb.Recorded(seq=2), Outcome("t", "done", "42")]
    assert following.result() == expected


def test_a_reopened_watch_yields_no_live_text_twice(store):
    following = store.start(lambda: list(store.client.follow("t", live_text=True)))
    store.stream("Watch", page(1), {"live_text": {"seq": 1, "text": "Hel"}}, code=StatusCode.UNAVAILABLE)
    again = [{"live_text": {"seq": 1, "offset": at, "text": text}} for at, text in ((0, "He"), (2, "llo"))]
    store.stream("Watch", *again, DONE)
    assert [(piece.offset, piece.text) for piece in following.result()[1:-1]] == [(0, "Hel"), (3, "lo")]


def test_a_download_resumes_at_its_offset(store):
    getting = store.start(store.client.get_blob, "b", offset=1, length=5)
    store.stream("GetBlob", {"chunk": b"ab"}, code=StatusCode.UNAVAILABLE)
    assert store.stream("GetBlob", {"chunk": b"cde"}) == pb.GetBlobRequest(blob_id="b", offset=3, length=3)
    assert getting.result() == b"abcde"


def test_a_list_follows_pages_up_to_its_limit(store):
    listing = store.start(store.client.tasks, statuses=["done"], limit=3)
    first = store.unary("ListTasks", {"tasks": [{"id": "a"}, {"id": "b"}], "next_page_token": "p"})
    second = store.unary("ListTasks", {"tasks": [{"id": "c"}], "next_page_token": "q"})
    assert [task.id for task in listing.result()] == ["a", "b", "c"]
    assert (list(first.statuses), second.page_token, second.page_size) == ([pb.TASK_STATUS_DONE], "p", 1)


def test_only_a_store_that_has_answered_gets_the_long_wait(store):
    client = SyncClient(channel=store.channel, connect_timeout=0)
    listing = store.start(client.agents)
    store.unary("ListAgents", code=StatusCode.UNAVAILABLE)
    assert isinstance(listing.exception(), Unavailable)
    listing = store.start(lambda: client.agents() + client.agents())
    for code in (StatusCode.OK, StatusCode.UNAVAILABLE, StatusCode.OK):
        store.unary("ListAgents", {"agents": [{"name": "desk"}]}, code)
    assert len(listing.result()) == 2


def test_the_long_wait_has_an_end(store):
    waiting = store.start(SyncClient(channel=store.channel, reconnect_timeout=0).wait, "t")
    store.stream("Watch", {"heartbeat": {}}, code=StatusCode.UNAVAILABLE)
    assert isinstance(waiting.exception(), Unavailable)


def test_a_callers_channel_is_never_sent_the_homes_token(store, home):
    token_path(home).write_text("saved")
    listing = store.start(SyncClient(channel=store.channel).agents)
    store.unary("ListAgents", code=StatusCode.UNAVAILABLE)
    store.unary("ListAgents")
    assert listing.result() == []
    assert "authorization" not in dict(store.metadata)


@pytest.mark.parametrize("reason", BY_REASON)
def test_each_reason_raises_its_own_exported_class(store, reason):
    kind = BY_REASON[reason]
    status = status_pb2.Status()
    status.details.add().Pack(error_details_pb2.ErrorInfo(domain="noeta", reason=reason))
    getting = store.start(SyncClient(channel=store.channel, reconnect_timeout=0).get, "t")
    trailers = [("grpc-status-details-bin", status.SerializeToString())]
    store.unary("GetTask", code=kind.code, details="two\nlines", trailers=trailers)
    assert type(getting.exception()) is getattr(noeta_client, kind.__name__)
    assert "\n" not in str(getting.exception())


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda client: client.run("desk", "é" * (ITEM_BYTES // 2 + 1)), TooLarge, "3 MiB"),
        (lambda client: client.signal("t", "n", "x" * ITEM_BYTES), TooLarge, "3 MiB"),
        (lambda client: client.send("t", images=[Image(data=bytes(BLOB_BYTES + 1))]), TooLarge, "64 MiB"),
        (lambda client: client.send("t", images=["cat.png"]), InvalidRequest, "Image"),
        (lambda client: client.send("t", "Hi", when="soon"), InvalidRequest, "next_turn, now"),
        (lambda client: client.answer("t", "r", "yes"), InvalidRequest, "allow, deny"),
        (lambda client: client.create("desk", config={"max_turns": "9"}), InvalidRequest, "max_turns"),
        (lambda client: client.create("desk", config={"x": object()}), InvalidRequest, "object"),
        (lambda client: client.events("t", after=-1), InvalidRequest, "after_seq"),
        (lambda client: client.tasks(limit=-1), InvalidRequest, "limit"),
        (lambda client: client.close() or client.agents(), InvalidRequest, "closed"),
    ],
)
def test_bad_input_is_refused_before_any_call(store, call, kind, words):
    with pytest.raises(kind, match=words):
        call(store.client)
