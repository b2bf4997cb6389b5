"""Many models escape every character beyond ASCII, and a person must still be able to read the arguments."""

import json

import pytest

from noeta_client import v1 as pb
from noeta_server.cli.manage.asking import show_request


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("Müller 請求書 5 €", "Müller 請求書 5 €"),
        (r"C:\u00fc", r"C:\\u00fc"),
        ("a\u200b\u202e\u00a0\x1b", r"a\u200b\u202e\u00a0\u001b"),
    ],
)
def test_an_approval_shows_letters_and_keeps_invisible_characters_escaped(value, shown):
    lines = []
    request = pb.PendingRequest(agent="desk", tool="pay", input_json=json.dumps({"to": value}))
    show_request(request, lambda line, _: lines.append(line))
    assert lines == [f'desk needs approval to run pay with {{"to": "{shown}"}}']


def test_a_workflows_approval_names_no_tool():
    lines = []
    request = pb.PendingRequest(agent="audit", tool="audit", input_json='{"sum": 5}')
    show_request(request, lambda line, _: lines.append(line))
    assert lines == ['audit needs approval for {"sum": 5}']
