"""Telling the model what `CallResult.note` says, while the framework's own code gets the bare result."""


class Notes:
    """The notes of one run, to be added to its requests and to the history that it saves."""

    def __init__(self) -> None:
        self._new: dict[str, str] = {}
        # Some models use an id again, so a note stays with the text that it was first seen beside.
        self._placed: dict[str, dict[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._new or self._placed)

    def add(self, call_id: str, note: str) -> None:
        if note:
            self._new[call_id] = note

    def on(self, call_id: str, result: str) -> str:
        """The note for this result, if it has one. Ask about the newest results first."""
        if call_id in self._new:
            self._placed.setdefault(call_id, {})[result] = self._new.pop(call_id)
        return self._placed.get(call_id, {}).get(result, "")
