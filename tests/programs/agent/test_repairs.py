"""Conversations go on, whatever a provider refuses in them."""

import base64
import io
import re

import pytest
from PIL import Image as Pillow

from noeta_client import Document, Image
from noeta_client import v1 as pb
from noeta_server import Agent, tool
from noeta_server.kernel.agent.fold import fold
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import events, snapshot
from noeta_server.programs.agent.model.images import fit
from tests.support.providers import APIS, Call, MockProvider, Reply, Status, Think

NOTE = "left out here"


def picture(width=8, height=8, shade=0, format="PNG", mode="L"):
    Pillow.new(mode, (width, height), shade).save(data := io.BytesIO(), format)
    return Image(media_type="image/png", data=data.getvalue())


def pdf(body=b"", name="report.pdf"):
    return Document(media_type="application/pdf", data=b"%PDF-1.7\n" + body, name=name)


def files(request):
    found = re.findall(r'(?:;base64,|"data":")([A-Za-z0-9+/=]+)"', request.text)
    return [base64.b64decode(each) for each in found]


def sizes(request):
    return [Pillow.open(io.BytesIO(data)).size for data in files(request) if not data.startswith(b"%PDF")]


def refusal(message="Bad request."):
    return Status(400, message, "invalid_request_error")


def strict(request):
    """Refuses what the vendors do, without saying where it is."""
    try:
        sides = [max(size) for size in sizes(request)]
    except OSError:
        return refusal("Could not process image")
    if max(sides, default=0) > (2000 if len(sides) > 20 else 8000):
        return refusal("At least one of the image dimensions exceed max allowed size")
    if any(b"/Encrypt" in data for data in files(request)):
        return refusal("The PDF specified is password protected.")
    if "FORBIDDEN" in request.text:
        return refusal("Content Exists Risk")
    return "Done."


def text_only(request):
    blind = request.body["model"] == "test" and files(request)
    return Status(404, "No endpoints found that support image input") if blind else "Done."


@pytest.fixture
def serve(host):
    async def start(respond, api="anthropic", tools=(), ids=("test",)):
        provider._respond = respond
        await host(Agent("a", [provider.model(api, id) for id in ids], tools=tools))
        return provider.requests

    with MockProvider() as provider:
        start.provider = provider
        yield start


async def chat(client, *texts, **attached):
    task_id = await client.create("a")
    for text in texts:
        assert (await client.ask(task_id, text, **attached)).answer == "Done."
    return task_id


async def summaries(client, task_id):
    retries = [each.event.extension_recorded.core.retry for each in await client.events(task_id)]
    return [retry.repair.summary for retry in retries if retry.HasField("repair")]


@pytest.mark.parametrize("api", APIS)
async def test_a_tall_screenshot_is_cut_up_for_this_turn_and_later_ones(client, serve, api):
    @tool
    async def shoot() -> pb.Block:
        return pb.Block(image=picture(320, 9000))

    sent = await serve(lambda request: strict(request) if sent[1:] else Call("shoot"), api, [shoot])
    task_id = await chat(client, "Look", "Again")
    assert len(sent) == 4 and sizes(sent[-1]) == [(320, 1800)] * 5
    assert await summaries(client, task_id) == ["with images fitted to 2000 px"]


async def test_the_twenty_first_large_image_has_all_of_them_scaled(client, serve):
    sent = await serve(strict)
    task_id = await chat(client, "Look", images=[picture(shade=shade) for shade in range(20)])
    assert (await client.ask(task_id, "And this", images=[picture(2400, 900)])).answer == "Done."
    assert sizes(sent[-1]) == [(8, 8)] * 20 + [(2000, 750)]


async def test_a_damaged_image_becomes_a_note_and_its_neighbours_stay(client, serve):
    sent = await serve(strict)
    damaged = Image(media_type="image/png", data=b"\x89PNG, or not")
    await chat(client, "Look", images=[picture(format="BMP"), damaged, picture(format="JPEG")])
    assert len(sizes(sent[-1])) == 2 and "it is damaged" in sent[-1].text


def test_an_image_with_too_many_pixels_is_not_decoded():
    [note] = fit(picture(9000, 9000, mode="1").data, 2000)
    assert "too many pixels" in note.text


async def test_what_one_model_refused_stays_out_of_its_forks_and_goes_to_another(client, serve, monkeypatch):
    sent = await serve(text_only)
    task_id = await chat(client, "Look", images=[picture()])
    assert NOTE in sent[-1].text and len(sent) == 3
    await client.wait(await client.fork(task_id, text="More"))
    assert NOTE in sent[-1].text and len(sent) == 4
    for name, value in serve.provider.environment.items():
        monkeypatch.setenv(name, value)
    await client.wait(await client.fork(task_id, text="More", config={"model": "anthropic:other"}))
    assert sizes(sent[-1]) == [(8, 8)]
    state = fold(task_id, await client.events(task_id))
    assert snapshot.load(snapshot.dump(state), AgentState).history.repairs == state.history.repairs != {}


async def test_a_fallback_that_takes_images_gets_them(client, serve):
    sent = await serve(text_only, ids=("test", "other"))
    await chat(client, "Look", images=[picture()])
    assert (sent[-1].body["model"], sizes(sent[-1])) == ("other", [(8, 8)])


@pytest.mark.long
async def test_with_too_many_images_the_newest_stay(client, serve):
    sent = await serve(lambda request: refusal() if len(files(request)) > 5 else "Done.")
    images = [picture(width) for width in range(1, 10)]
    task_id = await chat(client, "Look", images=images[:8])
    assert [width for width, _ in sizes(sent[-1])] == [4, 5, 6, 7, 8]
    await client.ask(task_id, "One more", images=images[8:])
    assert [width for width, _ in sizes(sent[-1])] == [7, 8, 9]


async def test_a_pdf_that_alone_overflows_the_request_is_left_out(client, serve):
    sent = await serve(lambda request: Status(413, code="request_too_large") if files(request) else "Done.")
    await chat(client, "Read", documents=[pdf()])
    assert NOTE in sent[-1].text


@pytest.mark.parametrize("api", APIS)
@pytest.mark.long
async def test_pdfs_reach_the_model_from_messages_blobs_and_tools_but_for_a_locked_one(client, serve, api):
    small, large, fetched = pdf(b"a"), pdf(bytes(1_100_000)), pdf(b"c", name="")

    @tool
    async def fetch() -> list[pb.Block]:
        return [pb.Block(document=pdf(b"/Encrypt")), pb.Block(document=fetched)]

    sent = await serve(lambda request: strict(request) if sent[1:] else Call("fetch"), api, [fetch])
    task_id = await chat(client, "Read", documents=[small, large])
    assert files(sent[-1]) == [small.data, large.data, fetched.data] and "report.pdf" in sent[-1].text
    assert (await summaries(client, task_id))[-1] == "without 1 PDF"


@pytest.mark.parametrize("position", ["", "messages.2.content.5.content: "])
@pytest.mark.long
async def test_only_the_refused_result_is_left_out_even_of_a_summary(client, serve, position):
    @tool
    async def get(n: int) -> str:
        return "FORBIDDEN" if n == 5 else f"result {n}"

    def respond(request):
        if not sent[1:]:
            return [Think("Hm."), *(Call("get", f'{{"n":{n}}}') for n in range(8))]
        return refusal(f"{position}Not allowed.") if "FORBIDDEN" in request.text else "Done."

    sent = await serve(respond, tools=[get])
    task_id = await chat(client, "Go")
    assert re.findall(r"result (\d)", sent[-1].text) == list("0123467") and "Hm." in sent[-1].text
    assert not position or len(sent) == 4
    before = len(sent)
    await client.ask(task_id, "/compact")
    assert len(sent) == before + 1 and NOTE in sent[-1].text


@pytest.mark.parametrize("following", ["Sorry", "/compact"])
@pytest.mark.long
async def test_a_refused_message_fails_its_own_turn_and_no_other(client, serve, following):
    sent = await serve(strict)
    task_id = await chat(client, "Hello " * 300)
    assert "Content Exists Risk" in (await client.ask(task_id, "FORBIDDEN")).error
    assert not (await client.ask(task_id, following)).error
    assert (await client.ask(task_id, "Go on")).answer == "Done." and "Hello" in sent[-1].text


async def test_refused_extras_are_dropped(client, serve):
    sent = await serve(lambda request: refusal() if "commentary" in request.text else "Done.", "openai")
    await chat(client, "One", "Two")
    assert "One" in sent[-1].text and NOTE not in sent[-1].text


@pytest.mark.parametrize(
    ("error", "requests"),
    [(refusal("Something is off."), 4), (refusal("tools.0.input_schema: no."), 1), (Status(401, "Who?"), 1)],
)
async def test_a_refusal_with_another_cause_changes_nothing(client, serve, error, requests):
    sent = await serve(
        lambda request: error if request.text.count("Two") > request.text.count("Three") else "Done."
    )
    task_id = await chat(client, "One", images=[picture()])
    assert error.message in (await client.ask(task_id, "Two")).error and len(sent) == 1 + requests
    await client.ask(task_id, "Three")
    assert NOTE not in sent[-1].text and sizes(sent[-1]) == [(8, 8)]


async def test_a_refusal_that_comes_once_costs_no_item(client, serve):
    sent = await serve(lambda _: "Done." if sent[1:] else refusal())
    await chat(client, "Look", images=[picture()])
    assert sent[1].text == sent[0].text


async def test_an_older_logs_record_still_drops_thinking(client, serve):
    await serve(lambda _: [Think("Hm."), "Done."])
    log = list(await client.events(task_id := await chat(client, "One")))
    log.append(pb.Recorded(seq=len(log) + 1, event=events.core(retry=pb.Retry(drop_thinking=True))))
    replies = [fold(task_id, each).history.conversation.messages[-1] for each in (log[:-1], log)]
    assert [len(reply.content) for reply in replies] == [2, 1]


@pytest.mark.long
async def test_the_command_line_attaches_a_pdf_and_shows_its_repair(client, serve, noeta, tmp_path):
    await serve(strict)
    (path := tmp_path / "locked.pdf").write_bytes(pdf(b"/Encrypt").data)
    task_id = await client.create("a")
    code, output = await noeta("send", task_id, "Read", "--attach", str(path))
    assert code == 0, output
    assert (await client.wait(task_id)).answer == "Done."
    _, shown = await noeta("events", task_id, "--json")
    assert "without 1 PDF" in shown


@pytest.mark.long
@pytest.mark.parametrize("api", APIS)
async def test_an_item_that_draws_refusing_replies_fails_only_one_turn(client, serve, api):
    sent = await serve(
        lambda request: Reply(["No."], stop="refusal") if "BAD" in request.text else "Done.", api
    )
    task_id = await chat(client, "Hello")
    assert "the model refused" in (await client.ask(task_id, "BAD")).error and len(sent) == 2
    # No repair can help this message, so none may last.
    assert "the model refused" in (await client.ask(task_id, "BAD again")).error
    assert (await client.ask(task_id, "Go on")).answer == "Done."
    assert "Hello" in sent[-1].text and NOTE in sent[-1].text
    assert (await client.usage(task_id)).tokens == 42 * len(sent)


@pytest.mark.long
async def test_a_pdf_in_a_blob_survives_export_delete_and_import(client, serve):
    sent = await serve(strict)
    task_id = await chat(client, "Read", documents=[large := pdf(bytes(1_100_000))])
    await client.cancel(task_id)
    await client.wait(task_id)
    exported = b"".join([chunk async for chunk in client.export(task_id)])
    await client.delete(task_id)
    await client.import_file(io.BytesIO(exported))
    assert not [problem async for step in client.verify() for problem in step.problems]
    await client.wait(await client.fork(task_id, text="Again"))
    assert "Again" in sent[-1].text and files(sent[-1]) == [large.data]
