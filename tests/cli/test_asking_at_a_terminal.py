"""`noeta run` and `noeta chat` with a person at the keys."""

import re

from noeta_client.contract.text import from_json
from tests.cli.screen import Screen

CTRL_C, CTRL_D = "\x03", "\x04"


def test_an_approval_shows_its_arguments_and_can_be_left_for_later(served):
    screen = Screen(served, "run", "--agent", "clerk", "hi")
    task = screen.expect(r"task ([\w-]+)\s")[1]
    screen.expect(r'refund with \{"cents":500\}.*Allow\?', CTRL_D)
    assert screen.wait() == 3

    screen = Screen(served, "chat", "--task", task)
    screen.expect(r"Allow\?", "a smaller sum\n")
    screen.expect(r"Allow\?", "N, too much\n")
    screen.expect("heard .*too much")
    assert screen.wait() == 0
    assert "refunded" not in screen.text


def test_always_asks_once(served):
    screen = Screen(served, "run", "--agent", "twice", "hi")
    screen.expect(r"Allow\?", "always\n")
    screen.expect("refunded 1.*refunded 2")
    assert (screen.wait(), screen.text.count("Allow?")) == (0, 1)


def test_what_was_typed_ahead_approves_nothing(served):
    screen = Screen(served, "run", "--agent", "twice", "hi")
    screen.expect(r"Allow\?", "y\ny\n")
    screen.expect(r'with \{"cents":2\}.*Allow\?', "n\n")
    assert screen.wait() == 0
    assert "refunded 2" not in screen.text


def test_diffs_notices_and_exit_codes_are_shown_as_text(served):
    screen = Screen(served, "run", "--agent", "editor", "hi")
    screen.expect(r"Apply this\?.*-old.*\+new.*Allow\?", "y\n")
    screen.expect(r"\[exit 7\] edited.*-was.*\+is")
    assert screen.wait() == 0
    assert "mind the gap" in screen.text
    assert not re.search(r"[\x07\x1b\x9b]", re.sub(r"\x1b\[\d+m", "", screen.text))


def test_questions_take_numbers_labels_and_free_text(served):
    screen = Screen(served, "run", "--agent", "waiter", "hi")
    task = screen.expect(r"task ([\w-]+)\s")[1]
    screen.expect(r"Which size\?.*2\. Large.*answer: ", "2\n")
    screen.expect(r"Toppings\?.*answer: ", "kale, 1\n")
    screen.expect(r"Your name\?.*answer: ", "table 4, by the door\n")
    assert screen.wait() == 0
    bodies = [item.body for each in served.client().events(task) for item in each.event.input_taken.items]
    [given] = [from_json(body.answer.data_json) for body in bodies if body.HasField("answer")]
    assert given["answers"] == {
        "size": {"selected": ["Large"]},
        "top": {"selected": ["Kale", "Ham"]},
        "name": {"other": "table 4, by the door"},
    }


def test_a_descendant_is_asked_for(served):
    screen = Screen(served, "run", "--agent", "boss", "hi")
    screen.expect(r"subtask.*clerk needs approval.*Allow\?", "y\n")
    screen.expect("heard .*refunded 500")
    assert (screen.wait(), screen.text.count("Allow?")) == (0, 1)


def test_ctrl_c_stops_the_turn_and_keeps_the_chat(served):
    served.journal.hold("pay")
    screen = Screen(served, "chat", "--agent", "shop")
    screen.expect("> ", "buy\n")
    screen.expect("→ pay", CTRL_C)
    screen.expect("stopped.*> ", "go on\n")
    screen.expect("sold.*> ", CTRL_D)
    assert screen.wait() == 0


def test_ctrl_c_at_a_descendants_approval_keeps_the_chat(served):
    screen = Screen(served, "chat", "--agent", "boss")
    screen.expect("> ", "hi\n")
    screen.expect(r"Allow\?", CTRL_C)
    screen.expect("stopped.*> ", "again\n")
    screen.expect("heard .*again.*> ", CTRL_D)
    assert (screen.wait(), screen.text.count("Allow?")) == (0, 1)
