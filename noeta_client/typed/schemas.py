"""Puts one JSON Schema inside another."""

from typing import Any

from noeta_client.contract.text import from_json, to_json

Schema = dict[str, Any]


def embed(schema: Schema, definitions: Schema) -> Schema:
    """Move the schema's `$defs` into `definitions`, renaming those whose names are taken."""
    own, text = schema.get("$defs", {}), to_json(schema)
    names: dict[str, str] = {}
    for name, definition in own.items():
        new = name
        if definitions.get(name) != definition or "$ref" in to_json(definition):
            while new in definitions or (new != name and new in own) or new in names.values():
                new += "_"
        names[name] = new
        text = text.replace(f'"#/$defs/{name}"', f'"#/$defs/{new}"')
    renamed: Schema = from_json(text)
    definitions.update({names[name]: each for name, each in renamed.pop("$defs", {}).items()})
    return renamed
