"""Small operations on the parts of a schema."""

from typing import Any

from noeta_client.contract.text import to_json
from noeta_server.models.encoding import Json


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
