"""Small operations on the parts of a schema."""

from typing import Any
from urllib.parse import unquote

from noeta_client.contract.text import to_json
from noeta_server.models.encoding import Json


def target_of(reference: Any, root: Json) -> Any:
    """What a `$ref` that is a JSON Pointer leads to, or None."""
    if not (isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))):
        return None
    node: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return node


def types_of(node: Json) -> list[Any]:
    named = node.get("type", [])
    return named if isinstance(named, list) else [named]


def tell(node: Json, rules: Json) -> None:
    """Put rules that a provider would refuse in the description, so that the model still knows them."""
    if rules:
        node["description"] = f"{node.get('description', '')} Must also match: {to_json(rules)}".lstrip()


def any_of(choices: list[Json]) -> Json:
    distinct = list({to_json(choice): choice for choice in choices}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
