"""Every command's help has examples, and they are commands that parse."""

import shlex
from importlib.metadata import version
from itertools import takewhile

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from noeta_server.cli.commands import build

ROOT = get_command(build())
# These print for a person, or a ready line and logs.
WITHOUT_JSON = {
    "noeta",
    "noeta demo",
    "noeta limit",
    "noeta schedule",
    "noeta serve",
    "noeta store",
    "noeta runner",
    "noeta webhook",
}


def walk(path, command):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from walk(f"{path} {name}", each)


COMMANDS = dict(walk("noeta", ROOT))


def parse(line):
    words = list(takewhile(lambda word: word not in ("<", ">"), shlex.split(line)))
    path = max((path for path in COMMANDS if f"{line} ".startswith(f"{path} ")), key=len)
    with COMMANDS[path].make_context(path, words[len(path.split()) :]):
        return path


@pytest.mark.parametrize("path", COMMANDS)
def test_each_example_parses(path):
    examples = [line.strip() for line in COMMANDS[path].epilog.splitlines()[1:]]
    assert examples
    assert all(parse(line).startswith(path) for line in examples)


def test_help_shows_examples_on_lines_of_their_own():
    shown = CliRunner().invoke(build("signal"), ["signal", "--help"]).output
    assert """noeta signal 3fa8 payment '{"cents": 1250}'""" in map(str.strip, shown.splitlines())


def test_every_command_with_a_result_takes_json():
    lacking = {path for path, each in COMMANDS.items() if not any("--json" in p.opts for p in each.params)}
    assert lacking == WITHOUT_JSON


def test_version():
    assert CliRunner().invoke(build("--version"), ["--version"]).output == f"noeta {version('noeta-grpc')}\n"
