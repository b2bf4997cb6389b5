"""Records kept outside Noeta, which its logs are compared with afterwards."""

import json
from pathlib import Path
from typing import Any

# These name the runners' journals in their environment.
EFFECTS_VARIABLE = "CHAOS_EFFECTS"
SIGHTINGS_VARIABLE = "CHAOS_SIGHTINGS"
# The run's own name for one start of a runner, such as "runner-0.3". The runner's children inherit it.
PROCESS_VARIABLE = "CHAOS_PROCESS"

Entry = dict[str, Any]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def add(self, kind: str, **fields: object) -> None:
        # One appending write, so that processes do not interleave and a kill loses nothing buffered.
        with open(self.path, "ab", buffering=0) as file:
            file.write(json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def read(self) -> list[Entry]:
        # A reader can meet a line that is still being written, which has no newline yet.
        return [json.loads(line) for line in self.path.read_bytes().split(b"\n")[:-1]]
