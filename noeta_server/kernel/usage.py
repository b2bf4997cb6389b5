"""Which events cost tokens."""

from noeta_client import v1 as pb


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
