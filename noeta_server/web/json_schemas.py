"""JSON Schemas for the codec's form of messages."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Types

from noeta_client.codec import form as forms
from noeta_client.codec.form import Field, Form, form_of

Schema = dict[str, Any]

_SCALARS: dict[int, Schema] = {
    Types.TYPE_STRING: {"type": "string"},
    Types.TYPE_BOOL: {"type": "boolean"},
    Types.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    Types.TYPE_DOUBLE: {"type": "number"},
    Types.TYPE_FLOAT: {"type": "number"},
    Types.TYPE_INT32: {"type": "integer", "format": "int32"},
    Types.TYPE_INT64: {"type": "integer", "format": "int64"},
    Types.TYPE_UINT32: {"type": "integer", "minimum": 0, "maximum": 2**32 - 1},
    Types.TYPE_UINT64: {"type": "integer", "format": "int64", "minimum": 0},
}


class Schemas:
    """Gathers in `named` the schema of each message that is referred to."""

    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}

    def of_message(self, descriptor: Any) -> Schema:
        if descriptor.name not in self.named:
            # The name is registered before its schema is built, because a message may contain itself.
            self.named[descriptor.name] = {}
            self.named[descriptor.name] = self._define(form_of(descriptor))
        return {"$ref": f"#/components/schemas/{descriptor.name}"}

    def of_field(self, field: Field) -> Schema:
        if field.map_value:
            return {"type": "object", "additionalProperties": self._one(field.map_value)}
        return {"type": "array", "items": self._one(field)} if field.repeated else self._one(field)

    def _one(self, field: Field) -> Schema:
        if field.is_json:
            return {"description": "Any JSON value, kept exactly."}
        if field.message:
            return self.of_message(field.message)
        if field.enum:
            names = list(forms.enum_numbers(field.enum))
            if field.always:
                return {"type": ["string", "null"], "enum": [*names, None]}
            return {"type": "string", "enum": names}
        return _SCALARS[field.type]

    def _define(self, form: Form) -> Schema:
        if form.name == forms.PROMPTS:
            return self.of_field(form.fields[0])
        properties = {field.key: self.of_field(field) for field in form.fields}
        if form.own_tag:
            properties["type"] = {"const": form.own_tag}
        schema = object_schema(properties, [field.key for field in form.fields if field.required])
        if form.tag:
            schema["anyOf"] = [self._case(form, form.tag, tag, field) for tag, field in form.cases.items()]
        return schema

    def _case(self, form: Form, key: str, tag: str, field: Field) -> Schema:
        value, tagged = self._one(field), {key: {"const": tag}}
        if (form.name, tag) == (forms.EXTENSION, "plugin"):
            return value
        if forms.is_record(form):
            return object_schema(tagged | {"data": value}, [key])
        if field.message:
            return {"allOf": [object_schema(tagged, [key]), value]}
        return object_schema(tagged | {field.key: value}, [key, field.key])


def object_schema(properties: dict[str, Schema], required: list[str]) -> Schema:
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})
