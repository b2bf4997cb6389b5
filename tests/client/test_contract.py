"""What other languages rely on: the test vectors, and the check against breaking changes."""

import json
import shutil
import subprocess

import pytest

from noeta_client import codec
from noeta_client import v1 as pb
from scripts import vectors
from tests.support.examples import BUF
from tests.support.tools import ROOT, require

FILES = {path.name: path.read_text("utf-8") for path in ROOT.glob("vectors/*.jsonl")}
VECTORS = [json.loads(line) for text in FILES.values() for line in text.splitlines()]


def parsed(vector):
    return getattr(pb, vector["message"].removeprefix("noeta.v1.")).FromString(
        bytes.fromhex(vector["protobuf"])
    )


def test_the_vectors_are_current():
    assert vectors.generate() == FILES, "run `make generate`"


def test_each_form_of_a_vector_gives_the_other():
    for vector in VECTORS:
        message = parsed(vector)
        assert codec.encode(message).decode() == vector["json"], vector["name"]
        read = codec.decode(vector["json"], type(message))
        assert read.SerializeToString(deterministic=True).hex() == vector["protobuf"], vector["name"]


@pytest.mark.parametrize("kind", [pb.Event, pb.InboxBody, pb.CoreRecord, pb.WorkflowRecord, pb.Block])
def test_every_case_has_a_vector(kind):
    messages = [parsed(vector) for vector in VECTORS]
    records = [message.extension_recorded for message in messages if isinstance(message, pb.Event)]
    messages += [each for record in records for each in (record.core, record.workflow)]
    oneof = kind.DESCRIPTOR.oneofs[0]
    covered = {message.WhichOneof(oneof.name) for message in messages if isinstance(message, kind)}
    assert covered >= {field.name for field in oneof.fields}


@pytest.mark.parametrize(
    ("replacement", "complaint"),
    [
        ("uint64 through = 2; bool added = 999;", ""),
        ("string through = 2;", "changed type"),
        ("", "was deleted"),
    ],
)
def test_only_a_breaking_change_fails_the_check(tmp_path, replacement, complaint):
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    for name in ("buf.yaml", "Makefile"):
        shutil.copy(ROOT / name, tmp_path)
    events = tmp_path / "proto/noeta/v1/events.proto"
    events.write_text(events.read_text().replace("uint64 through = 2;", replacement, 1))
    command = [require("make"), "breaking", "VENV=.venv", f"BIN={BUF.parent}", "--assume-old=.venv/.dev"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode != 0) == bool(complaint), result.stdout + result.stderr
    assert complaint in result.stdout
