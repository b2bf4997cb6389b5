"""One compiled JSON Schema: which draft it is read as, and how a mismatch is worded."""

from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind

from noeta_server.schemas.patterns import Pattern, time_limit
from noeta_server.schemas.references import check_expansion, is_costly_to_explain

# A schema that names no known draft is read as the newest draft in which it is valid.
_DRAFTS = (
    jsonschema_rs.Draft202012Validator,
    jsonschema_rs.Draft201909Validator,
    jsonschema_rs.Draft7Validator,
    jsonschema_rs.Draft4Validator,
)
_KNOWN = ("draft-04/", "draft-06/", "draft-07/", "draft/2019-09/", "draft/2020-12/")
_OPTIONS: dict[str, Any] = {
    # The library would otherwise fetch any URL or file that a $ref names.
    "offline": True,
    # `format` is only an annotation, whichever the draft.
    "validate_formats": False,
    "keywords": {"pattern": Pattern},
    # This bounds `patternProperties`, which the library matches itself.
    "pattern_options": jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000),
}
_MESSAGE_CHARS = 600


class Checker:
    """Raises ValueError for a schema that is not one."""

    def __init__(self, schema: Any) -> None:
        if not isinstance(schema, dict | bool):
            raise ValueError("it must be an object")
        check_expansion(schema)
        drafts: tuple[Any, ...] = _DRAFTS
        if isinstance(schema, dict) and isinstance(named := schema.get("$schema"), str):
            if any(f"//json-schema.org/{draft}" in named for draft in _KNOWN):
                drafts = (jsonschema_rs.validator_for,)
            else:
                del schema["$schema"]
        self._schema, faults = schema, []
        for draft in drafts:
            try:
                self._compiled = draft(schema, **_OPTIONS)
            except ValidationError as error:
                faults.append(_described(error))
            except jsonschema_rs.ReferencingError as error:
                faults.append(error.message)
            else:
                return
        raise ValueError(faults[0])

    def problem(self, value: Any) -> str | None:
        problem = None
        with time_limit() as limit:
            try:
                if not self._compiled.is_valid(value):
                    problem = "$: it does not match the schema"
                    if not is_costly_to_explain(self._schema, value):
                        self._compiled.validate(value)
            except ValidationError as error:
                problem = _described(error)
            except ValueError as error:
                problem = f"$: it cannot be checked ({error})"
        # Under `not`, a match that was given up would otherwise let the value pass.
        return f"the pattern {limit.passed_by} takes too long to match" if limit.passed_by else problem


def _described(error: ValidationError) -> str:
    while isinstance(kind := error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        # If only one choice has the value's type, its complaint says more than "no choice fits".
        near = [errors[0] for errors in kind.context if errors and not _wrong_type(errors[0], error)]
        if len(near) != 1:
            break
        error = near[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    message = error.message
    if len(message) > _MESSAGE_CHARS:
        # A message starts with the whole value and ends with the rule that it broke, so both ends are kept.
        message = f"{message[: _MESSAGE_CHARS // 2]}…{message[-_MESSAGE_CHARS // 2 :]}"
    return f"${path}: {message}"


def _wrong_type(error: ValidationError, parent: ValidationError) -> bool:
    return isinstance(error.kind, ValidationErrorKind.Type) and error.instance_path == parent.instance_path
