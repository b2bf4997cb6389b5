"""Records kept outside Noeta, which its logs are compared with afterwards."""

import json
from pathlib import Path
from typing import Any

# Names the runners' journal in their environment.
EFFECTS_VARIABLE = "CHAOS_EFFECTS"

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
        return [json.loads(line) for line in self.path.read_bytes().splitlines()]
