"""Following a schema's references, and noticing when they multiply the work of a check."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_MAX_REPEATS = 2_000
_MAX_EXPANSION = 100_000


def target_of(reference: Any, root: Any) -> Any:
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


def check_expansion(root: Any) -> None:
    """Raise ValueError if references multiply so that one value would meet too many subschemas."""
    sizes: dict[int, int] = {}

    def size(node: Any) -> int:
        if isinstance(node, dict) and id(node) not in sizes:
            # A reference that leads back to this node adds nothing.
            sizes[id(node)] = 0
            sizes[id(node)] = 1 + sum(map(size, _in_place(root, node)))
        return sizes.get(id(node), 0)

    nodes = [root]
    for node in nodes:
        if size(node) > _MAX_EXPANSION:
            raise ValueError(f"its references apply over {_MAX_EXPANSION:,} subschemas to one value")
        nodes += node.values() if isinstance(node, dict) else _listed(node)


def _in_place(root: Any, node: dict[str, Any]) -> list[Any]:
    """The subschemas that apply to the same value as their parent."""
    listed = [each for keyword in ("anyOf", "oneOf", "allOf") for each in _listed(node.get(keyword))]
    return [target_of(node.get("$ref"), root), *listed, *map(node.get, ("not", "if", "then", "else"))]


def is_costly_to_explain(root: Any, value: Any) -> bool:
    """Whether the same parts of the schema would be applied to the same parts of the value too many times.

    To explain a mismatch, the library tries every choice of a union in full. In a recursive union, that takes
    exponential time in the value's depth.
    """
    waiting: list[tuple[Any, Any, object]] = [(root, value, None)]
    seen, repeats = set(), 0
    while waiting and repeats <= _MAX_REPEATS:
        node, part, place = waiting.pop()
        if isinstance(node, dict):
            repeats += (id(node), place) in seen
            seen.add((id(node), place))
            waiting += _applied(root, node, part, place)
    return repeats > _MAX_REPEATS


def _applied(root: Any, node: dict[str, Any], part: Any, place: object) -> Iterator[tuple[Any, Any, object]]:
    """Each subschema, with the part of the value that it applies to and a key for that part's place."""
    yield from ((each, part, place) for each in _in_place(root, node) if each)
    if isinstance(part, dict) and isinstance(named := node.get("properties", {}), dict):
        for key, inner in part.items():
            yield named.get(key, node.get("additionalProperties")), inner, (id(part), key)
    elif isinstance(part, list):
        first = _listed(node.get("prefixItems")) or _listed(node.get("items"))
        for index, inner in enumerate(part):
            yield first[index] if index < len(first) else node.get("items"), inner, (id(part), index)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
