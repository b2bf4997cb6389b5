"""What clients may create and post: checked, and normalised in place."""

import hashlib
import math
from collections.abc import Mapping

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_client.contract.labels import check_labels
from noeta_client.contract.limits import (
    BLOB_BYTES,
    CONTEXT_BYTES,
    IMAGE_TYPES,
    ITEM_BYTES,
    LEAST_SECRET_CHARS,
    MIB,
    PDF_TYPE,
    SECRETS_BYTES,
)
from noeta_client.contract.names import check_name
from noeta_client.contract.priorities import check_priority
from noeta_client.contract.text import clip
from noeta_client.errors import InvalidRequest, TooLarge
from noeta_server.kernel.task.config import apply_signal, split_model
from noeta_server.rpc.validation.fields import check_count, check_enum, check_size, json_field
from noeta_server.schemas import check_new_schema

_ONLY_FOR_MESSAGES = "follow may be FOLLOW_REPLY only in a Post of a message"
_RESERVED_KEYS = ("child:", "timer:", "answer:")
# The kinds of inbox item that only one RPC may post, since it checks them first.
POSTED_BY_RPC = {"budget_set": "SetBudget", "retry": "Retry", "child_retried": "Retry", "resolved": "Resolve"}


def prepare_create(request: pb.CreateRequest) -> list[bytes]:
    """Check the request and move any first message into `say`. Returns the files to store as blobs first."""
    check_name(request.agent, "agent", required=True)
    check_name(request.dedupe_key, "dedupe_key")
    check_name(request.request_id, "request_id")
    check_name(request.queue, "queue")
    check_labels(request.labels)
    check_priority(request.priority)
    check_follow(request)
    check_history(request)
    prepare_context(request)
    _check_secrets(request.secrets)
    if request.say.secrets:
        raise InvalidRequest("Give a new task's secrets in the request's `secrets`, and not in `say`")
    if request.HasField("config"):
        prepare_config(request.config)
    given = request.WhichOneof("input")
    if given is None:
        return []
    if given == "text":
        text = request.text
        request.say.message.content.add(text=text)
    return _prepare_say(request.say)


def prepare_post(request: pb.PostRequest) -> list[bytes]:
    """Check the request and move its item into `body`. Returns the files to store as blobs first."""
    check_name(request.task_id, "task_id", required=True)
    check_enum(request.follow, pb.Follow.DESCRIPTOR, "follow")
    if request.WhichOneof("item") == "text":
        text = request.text
        request.body.message.message.content.add(text=text)
    body = request.body
    kind = body.WhichOneof("kind")
    if request.follow == pb.FOLLOW_REPLY:
        if kind != "message":
            raise InvalidRequest(_ONLY_FOR_MESSAGES)
        body.message.own_turn = True
    if kind != "answer":
        check_key(request.dedupe_key)
    if kind == "message":
        return _prepare_say(body.message)
    if kind is None:
        raise InvalidRequest("Give text, or a body with a message, cancel, answer, external or resume")
    if kind in POSTED_BY_RPC:
        raise InvalidRequest(f"Clients cannot post body.{kind}; call {POSTED_BY_RPC[kind]}")
    if kind in ("child_ended", "timer"):
        raise InvalidRequest(f"Clients cannot post body.{kind}; to signal a task, post body.external")
    if kind == "withdraw":
        raise InvalidRequest("Clients cannot post body.withdraw; post body.cancel with the message_id")
    check_size(body, "body")
    check_name(body.cancel.message_id, "cancel.message_id")
    if kind == "answer":
        _prepare_answer(body.answer)
    elif kind == "external":
        prepare_signal(body.external)
    elif kind == "resume":
        check_enum(body.resume.choice, pb.ResumeChoice.DESCRIPTOR, "resume.choice")
    elif body.cancel.force and (body.cancel.turn_only or body.cancel.message_id):
        other = "turn_only" if body.cancel.turn_only else "message_id"
        raise InvalidRequest(f"A forced cancel ends the whole task; give force or {other}, not both")
    return []


def check_follow(request: pb.CreateRequest | pb.WatchRequest) -> None:
    check_enum(request.follow, pb.Follow.DESCRIPTOR, "follow")
    if request.follow == pb.FOLLOW_REPLY:
        raise InvalidRequest(_ONLY_FOR_MESSAGES)


def check_history(request: pb.CreateRequest | pb.NewChild) -> None:
    check_name(request.history_from, "history_from")
    if request.HasField("history_through"):
        check_count(request.history_through, "history_through")
        if not request.history_from:
            raise InvalidRequest("history_through needs history_from")


def prepare_context(holder: pb.CreateRequest | pb.Say | pb.NewChild | pb.NewSuccessor) -> None:
    if text := holder.context_json:
        if (size := len(text.encode())) > CONTEXT_BYTES:
            raise TooLarge(f"context is {size:,} bytes and the limit is {CONTEXT_BYTES // 1024} KiB")
        holder.context_json = json_field(text, "context", object_only=True)


def _check_secrets(secrets: Mapping[str, str]) -> None:
    size = 0
    for name, value in secrets.items():
        check_name(name, "A secret's name", required=True)
        if len(value.strip()) < LEAST_SECRET_CHARS:
            raise InvalidRequest(
                f"The secret {name!r} has fewer than {LEAST_SECRET_CHARS} characters, "
                "so it could not be told from other text and kept out of the log"
            )
        size += len(name.encode()) + len(value.encode())
    if size > SECRETS_BYTES:
        raise TooLarge(f"secrets are {size:,} bytes and the limit is {SECRETS_BYTES // 1024} KiB")


def prepare_config(config: pb.TaskConfig) -> None:
    check_size(config, "config")
    if config.HasField("model"):
        config.model = _checked_model(config.model)
    check_name(config.effort, "config.effort")
    if "\0" in config.cwd:
        raise InvalidRequest("config.cwd may not contain a NUL character")
    if config.HasField("max_turns") and not config.max_turns:
        raise InvalidRequest("config.max_turns must be at least 1")
    if config.HasField("approval_timeout") and not 0 < config.approval_timeout < math.inf:
        raise InvalidRequest("config.approval_timeout must be a positive number of seconds")
    if config.HasField("budget"):
        _check_budget(config.budget, "config.budget")
    for field in ("output_schema_json", "extra_json"):
        if text := getattr(config, field):
            setattr(config, field, json_field(text, f"config.{field}", object_only=True))
    if config.output_schema_json:
        try:
            check_new_schema(config.output_schema_json)
        except ValueError as error:
            raise InvalidRequest(f"config.output_schema is {error}") from None


def check_set_budget(request: pb.SetBudgetRequest) -> None:
    check_name(request.task_id, "task_id", required=True)
    check_key(request.dedupe_key)
    _check_budget(request.budget, "budget")


def check_retry(request: pb.RetryRequest) -> None:
    _check_secrets(request.secrets)
    check_name(request.task_id, "task_id", required=True)
    check_key(request.dedupe_key)


def prepare_resolve(request: pb.ResolveRequest) -> None:
    check_name(request.task_id, "task_id", required=True)
    check_name(request.call_id, "call_id", required=not request.dismiss_failure)
    if request.dismiss_failure and (request.call_id or request.HasField("happened")):
        raise InvalidRequest("dismiss_failure is about the whole task, so it takes no call_id or happened")
    check_size(request, "The resolution")
    if request.result_json:
        if not request.happened:
            raise InvalidRequest("A result goes only with a call that happened")
        request.result_json = json_field(request.result_json, "result_json")


def _check_budget(budget: pb.Budget, name: str) -> None:
    if not budget.ListFields():
        raise InvalidRequest(f"{name} needs a cap: give tokens, usd or both")
    if budget.HasField("tokens"):
        check_count(budget.tokens, f"{name}.tokens", 1)
    if budget.HasField("usd") and not 0 < budget.usd < math.inf:
        raise InvalidRequest(f"{name}.usd must be a positive number")


def prepare_signal(signal: pb.External) -> None:
    check_name(signal.name, "external.name", required=True)
    signal.data_json = json_field(signal.data_json, "external.data_json")
    if signal.name == "config":
        try:
            prepare_config(apply_signal(pb.TaskConfig(), signal.data_json))
        except ValueError as error:
            raise InvalidRequest(str(error)) from None


def _checked_model(model: str) -> str:
    check_name(model, "config.model")
    try:
        return ":".join(split_model(model))
    except ValueError as error:
        raise InvalidRequest(f"config.model names an {error}") from None


def check_key(key: str) -> None:
    check_name(key, "dedupe_key")
    if key.startswith(_RESERVED_KEYS):
        raise InvalidRequest(f"dedupe_key may not start with any of {' '.join(_RESERVED_KEYS)}")


def _prepare_edit(answer: pb.Answer) -> None:
    if answer.decision not in (pb.DECISION_ALLOW, pb.DECISION_EDIT):
        raise InvalidRequest("answer.arguments goes only with the decision allow")
    if not answer.arguments_json:
        raise InvalidRequest("The decision edit needs answer.arguments")
    if answer.always:
        raise InvalidRequest("Give always or arguments, not both: later calls would run without the edit")
    answer.arguments_json = json_field(answer.arguments_json, "answer.arguments", object_only=True)
    answer.decision = pb.DECISION_EDIT


def _prepare_answer(answer: pb.Answer) -> None:
    check_name(answer.request_id, "answer.request_id", required=True)
    check_name(answer.message_id, "answer.message_id")
    check_enum(answer.decision, pb.Decision.DESCRIPTOR, "answer.decision")
    if answer.arguments_json or answer.decision == pb.DECISION_EDIT:
        _prepare_edit(answer)
    if answer.always and answer.decision != pb.DECISION_ALLOW:
        raise InvalidRequest("answer.always goes only with the decision to allow")
    answer.data_json = json_field(answer.data_json, "answer.data_json")


def _prepare_say(say: pb.Say) -> list[bytes]:
    message = say.message
    if message.role not in (pb.ROLE_UNSPECIFIED, pb.ROLE_USER):
        raise InvalidRequest("message.role must be ROLE_USER: clients speak only as the user")
    if not message.content:
        raise InvalidRequest("message.content is empty; give it text, an image or a PDF")
    for block in message.content:
        _check_block(block)
    prepare_context(say)
    _check_secrets(say.secrets)
    say.has_secrets = False
    check_name(say.message_id, "message_id")
    say.own_turn |= bool(say.message_id)
    if say.own_turn and say.when == pb.WHEN_NOW:
        raise InvalidRequest("A message cannot both join the running turn and have a reply of its own")
    check_name(say.channel, "channel")
    check_enum(say.when, pb.When.DESCRIPTOR, "when")
    message.role, message.origin = pb.ROLE_USER, pb.ORIGIN_HUMAN
    say.when = say.when or pb.WHEN_NEXT_TURN
    return _detach_files(say) if say.ByteSize() > ITEM_BYTES else []


def _check_block(block: pb.Block) -> None:
    kind = block.WhichOneof("kind")
    if kind not in ("text", "image", "document") or block.HasField("extras"):
        raise InvalidRequest("message.content may hold only text, images and documents, with no extras")
    if (file := attachment_of(block)) is None:
        if not block.text.strip():
            raise InvalidRequest("The message's text is empty or only white space")
        return
    allowed = IMAGE_TYPES if kind == "image" else (PDF_TYPE,)
    if file.media_type not in allowed:
        raise InvalidRequest(
            f"{kind}.media_type is {clip(file.media_type, 60)!r}; it must be one of {', '.join(allowed)}"
        )
    check_name(file.blob_id, f"{kind}.blob_id")
    check_name(block.document.name, "document.name")
    size = len(file.data)
    if bool(size) == bool(file.blob_id):
        subject = "An image" if kind == "image" else "A document"
        raise InvalidRequest(f"{subject} needs either data or a blob_id, and not both")
    if size > BLOB_BYTES:
        raise TooLarge(f"{kind}.data is {size:,} bytes and the limit is {BLOB_BYTES // MIB} MiB")


def _detach_files(say: pb.Say) -> list[bytes]:
    """Swap the largest inline images and documents for blob ids until the message fits."""
    files = [file for file in map(attachment_of, say.message.content) if file and file.data]
    excess = say.ByteSize() - ITEM_BYTES
    detached = []
    for file in sorted(files, key=lambda each: each.ByteSize(), reverse=True):
        if excess <= 0:
            break
        before = file.ByteSize()
        detached.append(file.data)
        file.blob_id, file.data = hashlib.sha256(detached[-1]).hexdigest(), b""
        excess -= before - file.ByteSize()
    check_size(say, "The message")
    return detached
