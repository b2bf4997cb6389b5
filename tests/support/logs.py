"""Logs in a form that is short enough to compare."""

from noeta_client import v1 as pb


def names(events):
    """Such as "ModelCalled", "core/retry" or "PLUGIN/KIND", for each Event or Recorded."""
    return [_name(item.event if isinstance(item, pb.Recorded) else item) for item in events]


def _name(event):
    body = getattr(event, event.WhichOneof("type"))
    if not isinstance(body, pb.ExtensionRecorded):
        return type(body).__name__
    extension = body.WhichOneof("record")
    if extension == "plugin":
        return f"{body.plugin.extension}/{body.plugin.kind}"
    kind = getattr(body, extension).WhichOneof("kind")
    return f"{extension}/{'continue' if kind == 'continued' else kind}"
