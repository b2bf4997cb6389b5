"""What the model is told of a call whose runner stopped during every try."""

from noeta_client.content import text_of
from tests.support.histories import play


def told(name):
    log = play([[name], *["crash"] * 4]).log
    return next(each.event.tool_finished for each in log if each.event.HasField("tool_finished"))


def test_only_a_call_that_can_change_things_may_have_taken_effect():
    read, write = told("read"), told("write")
    assert text_of(read.result.content).endswith("did not finish: its runner stopped during each of 4 tries.")
    assert read.result.is_error and "unknown" not in read.meta_json
    assert "may have taken effect" in text_of(write.result.content) and "unknown" in write.meta_json
