"""The OpenAPI document, built from the route table and the descriptors."""

import re
from collections import defaultdict
from functools import cache
from importlib.metadata import version

import msgspec

from noeta_client.errors import BY_REASON
from noeta_server.web.failures import status_of
from noeta_server.web.json_schemas import Schema, Schemas, object_schema
from noeta_server.web.routes import ROUTES, Route
from noeta_server.web.writing import JSON

_TEXT = {"type": "string"}
_PAIRS = {"type": "array", "items": _TEXT | {"description": "KEY=VALUE"}}


@cache
def document() -> bytes:
    schemas, refusals = Schemas(), _refusals()
    paths: dict[str, Schema] = defaultdict(dict)
    for route in ROUTES:
        operation = _operation(route, schemas)
        operation["responses"] |= {code: {"$ref": f"#/components/responses/{code}"} for code in refusals}
        paths[route.path][route.method.lower()] = operation
    error = object_schema(
        {"reason": _TEXT | {"enum": list(BY_REASON)}, "message": _TEXT}, ["reason", "message"]
    )
    return msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "Noeta", "version": version("noeta-grpc")},
            "security": [{"bearer": []}],
            "paths": paths,
            "components": {
                "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
                "responses": refusals,
                "schemas": schemas.named | {"Error": object_schema({"error": error}, ["error"])},
            },
        }
    )


def _refusals() -> dict[str, Schema]:
    reasons = defaultdict(list)
    for reason, kind in BY_REASON.items():
        reasons[status_of(kind)].append(reason)
    # A write that is not safe to resend gets this status in place of 503.
    reasons[500].append("UNAVAILABLE")
    content = {JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}
    return {
        str(code): {"description": ", ".join(reasons[code]), "content": content} for code in sorted(reasons)
    }


def _operation(route: Route, schemas: Schemas) -> Schema:
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT | {"minLength": 1}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    parameters += [
        {"name": name, "in": "query", "schema": _PAIRS if field.map_value else schemas.of_field(field)}
        for name, field in route.parameters().items()
    ]
    parameters += [{"name": name, "in": "header", "schema": _TEXT} for name in route.headers]
    content: Schema = (
        {route.returns: {}}
        if isinstance(route.returns, str)
        else {JSON: {"schema": schemas.of_message(route.returns.DESCRIPTOR)}}
    )
    operation: Schema = {
        "operationId": re.sub(r"(?<!^)(?=[A-Z])", "_", route.handle.__name__).lower(),
        "summary": route.summary,
        "parameters": parameters,
        "responses": {"200": {"description": "Success", "content": content}},
    }
    if route.body:
        body = {JSON: {"schema": schemas.of_message(route.body.DESCRIPTOR)}}
        operation["requestBody"] = {"required": True, "content": body}
    return operation
