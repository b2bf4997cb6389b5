"""The `config` signal."""

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json

DEFAULT_MAX_TURNS = 200
_PROVIDERS = ("anthropic", "openai", "openai-chat", "bedrock", "vertex", "azure")
_CHANGEABLE: dict[str, tuple[type, str]] = {
    "model": (str, "a string"),
    "effort": (str, "a string"),
    "max_turns": (int, "a whole number from 1"),
    "output_schema": (dict, "a JSON Schema object"),
}


def names_provider(name: str) -> bool:
    """Whether a model's name starts with a provider that has a built-in adapter."""
    return name.partition(":")[0] in _PROVIDERS


def split_model(name: str) -> tuple[str, str]:
    """The provider and the id in a name such as "anthropic:claude-sonnet-5-6", or else ValueError."""
    provider, _, id = (part.strip() for part in name.partition(":"))
    if provider.lower() not in _PROVIDERS or not id or "://" in id:
        forms = ", ".join(f"{known}:ID" for known in _PROVIDERS)
        raise ValueError(f"unknown model {name!r}: it must be one of {forms}, and cannot name a host")
    return provider.lower(), id


def apply_signal(config: pb.TaskConfig, data_json: str) -> pb.TaskConfig:
    """Return the config as the signal leaves it, or raise ValueError."""
    changes = from_json(data_json)
    if not isinstance(changes, dict) or not changes:
        raise ValueError(f"the config signal takes an object with any of {', '.join(_CHANGEABLE)}")
    changed = pb.TaskConfig()
    changed.CopyFrom(config)
    for key, value in changes.items():
        if key not in _CHANGEABLE:
            raise ValueError(f"the config signal cannot change {key!r}, only {', '.join(_CHANGEABLE)}")
        kind, expected = _CHANGEABLE[key]
        if value is not None and (
            type(value) is not kind or (isinstance(value, int) and not 0 < value < 2**32)
        ):
            raise ValueError(f"config {key} must be {expected}")
        field = "output_schema_json" if kind is dict else key
        if value is None:
            changed.ClearField(field)  # type: ignore[arg-type]
        else:
            setattr(changed, field, to_json(value) if kind is dict else value)
    return changed
