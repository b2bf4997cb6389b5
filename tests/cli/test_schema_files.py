"""A schema file with a slip in it gets a message that leads to the slip."""

import pytest

from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.inputs import read_schema


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"required": ["a"], "type": "object", "required": ["b"]}', "'required' is given twice"),
        ('{\r\n"type": "object",\r\n// a note\r\n"required": []}', "line 3"),
        ('{"maximum": Infinity}', "Infinity"),
        ("[" * 100_000, "nested more than 128 levels"),
    ],
    ids=["repeated key", "comment", "infinity", "depth"],
)
def test_the_message_names_the_slip(tmp_path, text, words):
    (path := tmp_path / "schema.json").write_bytes(text.encode())
    with pytest.raises(CommandError, match=words):
        read_schema(path)
