"""Which events cost tokens."""

from noeta_client import v1 as pb

# The purpose of a Spent that stands for the reply to a ModelCalled.
DROPPED_REPLY = "dropped_reply"


def usage_of(event: pb.Event) -> tuple[str, pb.Usage] | None:
    """The model and the tokens that an event accounts for. Compacted only repeats a Spent."""
    if event.HasField("model_replied"):
        response = event.model_replied.response
        return response.model, response.usage
    core = event.extension_recorded.core
    kind = core.WhichOneof("kind")
    if kind in ("spent", "continued", "turn_done"):
        record: pb.Spent | pb.Continued | pb.TurnDone = getattr(core, kind)
        if record.HasField("usage"):
            return record.model, record.usage
    return None


class Meter:
    """Reads one log in order, and bills tokens to the name that a model was called by.

    A reply names the provider's own version of the model, which nobody can price ahead of the call.
    """

    def __init__(self, called: str = "") -> None:
        self.called = called

    def read(self, event: pb.Event) -> tuple[str, pb.Usage] | None:
        if event.HasField("model_called"):
            self.called = event.model_called.model
        spent = usage_of(event)
        if spent is None or not spent[1].ByteSize():
            return None
        core = event.extension_recorded.core
        aside = core.HasField("spent") and core.spent.purpose != DROPPED_REPLY
        return spent if aside else (self.called or spent[0], spent[1])
