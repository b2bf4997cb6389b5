"""The route table, from which both the server and the OpenAPI document are built."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf import message_factory
from google.protobuf.message import Message
from starlette.responses import Response

from noeta_client import v1 as pb
from noeta_client.codec.form import Field, form_of
from noeta_server.web import streams, tasks
from noeta_server.web.calls import Call, method_taking
from noeta_server.web.tasks import IDEMPOTENCY_KEY

LAST_EVENT_ID = "Last-Event-ID"
FILTER = "filter"
# A repeated parameter is given once for each value.
_SINGULAR = {"statuses": "status", "labels": "label", "ids": "id"}
_KEYED = (IDEMPOTENCY_KEY,)


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    summary: str
    handle: Callable[[Call], Awaitable[Message | Response]]
    # This is the type of the response, or the media type of a stream.
    returns: type[Message] | str
    query: type[Message] | None = None
    body: type[Message] | None = None
    headers: tuple[str, ...] = ()

    def parameters(self) -> dict[str, Field]:
        """The fields of `query` that the path does not give, by their names in a URL."""
        own = form_of(self.query.DESCRIPTOR).fields if self.query else ()
        # A URL is flat, so the fields of a filter stand beside the others.
        fields = [f for each in own for f in (form_of(each.message).fields if each.key == FILTER else [each])]
        return {_SINGULAR.get(f.key, f.key): f for f in fields if f"{{{f.key}}}" not in self.path}


def _rpc(
    method: str, path: str, summary: str, request: type[Message], part: str = "", name: str = ""
) -> Route:
    """Make a route whose path and query form one RPC's request.

    It returns the response, or one field of it.
    """
    rpc = method_taking(request.DESCRIPTOR)
    returns: Any = rpc.output_type.fields_by_name[part].message_type if part else rpc.output_type

    async def handle(call: Call) -> Any:
        call.query.MergeFrom(request(**call.path))
        response = await call.ask(call.query)
        return getattr(response, part) if part else response

    handle.__name__ = name or rpc.name
    return Route(method, path, summary, handle, message_factory.GetMessageClass(returns), query=request)


_TASK = "/v1/tasks/{task_id}"
_SCHEDULE = "/v1/schedules/{name}"

ROUTES = (
    Route(
        "POST",
        "/v1/tasks",
        "Create a task",
        tasks.create_task,
        pb.CreatedTask,
        body=pb.NewTask,
        headers=_KEYED,
    ),
    _rpc("GET", "/v1/tasks", "List tasks, newest first", pb.ListTasksRequest),
    _rpc("GET", _TASK, "Describe a task", pb.GetTaskRequest, "task"),
    _rpc("GET", "/v1/task", "Find a task by its dedupe key", pb.GetTaskRequest, "task", "FindTask"),
    _rpc("GET", "/v1/usage", "Total the model calls of the tasks that pass a filter", pb.SumUsageRequest),
    _rpc("GET", "/v1/activity", "Total what tasks have done, over time", pb.GetActivityRequest),
    _rpc("POST", "/v1/bulk/cancel", "Cancel the tasks that pass a filter", pb.CancelTasksRequest, "result"),
    _rpc("POST", "/v1/bulk/retry", "Retry the tasks that pass a filter", pb.RetryTasksRequest, "result"),
    _rpc("POST", "/v1/bulk/delete", "Delete the tasks that pass a filter", pb.DeleteTasksRequest, "result"),
    Route(
        "POST",
        f"{_TASK}/inbox",
        "Send a message, answer, signal, cancel or resume",
        tasks.post_to_inbox,
        pb.Accepted,
        body=pb.InboxBody,
        headers=_KEYED,
    ),
    Route(
        "POST",
        f"{_TASK}/ask",
        "Send a message, and follow its own reply as server-sent events",
        streams.ask,
        streams.EVENT_STREAM,
        body=pb.AskBody,
        headers=_KEYED,
    ),
    Route(
        "POST",
        f"{_TASK}/fork",
        "Continue the conversation in a new task",
        tasks.fork_task,
        pb.CreatedTask,
        body=pb.NewFork,
        headers=_KEYED,
    ),
    Route("POST", f"{_TASK}/retry", "Go on from a failure", tasks.retry_task, pb.Accepted, headers=_KEYED),
    Route(
        "POST",
        f"{_TASK}/resolve",
        "Record that a person has checked an unknown outcome",
        tasks.resolve_call,
        pb.Accepted,
        body=pb.NewResolution,
    ),
    Route(
        "GET", f"{_TASK}/events", "Read a page of the log", tasks.list_events, pb.EventList, pb.EventsQuery
    ),
    Route(
        "GET",
        f"{_TASK}/watch",
        "Follow the log as server-sent events, until the task ends",
        streams.watch,
        streams.EVENT_STREAM,
        pb.WatchQuery,
        headers=(LAST_EVENT_ID,),
    ),
    _rpc("GET", f"{_TASK}/usage", "Total the model calls of a task and its descendants", pb.GetUsageRequest),
    Route(
        "PUT",
        f"{_TASK}/budget",
        "Change a budget's caps",
        tasks.set_budget,
        pb.Accepted,
        body=pb.Budget,
        headers=_KEYED,
    ),
    _rpc("GET", f"{_TASK}/explain", "Say what a task is doing or waiting for", pb.ExplainRequest),
    _rpc("GET", f"{_TASK}/timeline", "Say where a task's time went", pb.GetTimelineRequest),
    _rpc("GET", "/v1/turns", "List the turns of named messages", pb.ListTurnsRequest),
    _rpc("GET", "/v1/pending", "List open approvals and questions, oldest first", pb.ListPendingRequest),
    _rpc("GET", "/v1/agents", "List the registered agents", pb.ListAgentsRequest),
    _rpc("GET", "/v1/versions", "List each agent's versions", pb.ListVersionsRequest),
    _rpc("GET", "/v1/runners", "List the runners", pb.ListRunnersRequest),
    _rpc("GET", "/v1/schedules", "List the schedules", pb.ListSchedulesRequest),
    _rpc("POST", f"{_SCHEDULE}/pause", "Stop a schedule from firing", pb.PauseScheduleRequest),
    _rpc("POST", f"{_SCHEDULE}/resume", "Let a schedule fire again", pb.ResumeScheduleRequest),
    Route(
        "PUT", "/v1/limits", "Limit a model or an agent", tasks.set_limit, pb.Limit, body=pb.SetLimitRequest
    ),
    _rpc("GET", "/v1/limits", "List the limits, with their present use", pb.ListLimitsRequest),
    _rpc("DELETE", "/v1/limits", "Remove a limit", pb.DeleteLimitRequest),
    Route(
        "POST",
        "/v1/webhooks",
        "Add a webhook",
        tasks.add_webhook,
        pb.AddWebhookResponse,
        body=pb.AddWebhookRequest,
    ),
    _rpc("GET", "/v1/webhooks", "List the webhooks", pb.ListWebhooksRequest),
    _rpc("DELETE", "/v1/webhooks/{webhook_id}", "Remove a webhook", pb.RemoveWebhookRequest),
    _rpc("GET", "/v1/session", "Say whose token or session this is", pb.GetCallerRequest),
    _rpc("POST", "/v1/session", "Exchange a sign-in link's secret for a session", pb.SignInRequest),
    _rpc("DELETE", "/v1/session", "End the caller's session", pb.SignOutRequest),
    Route("GET", "/v1/blobs/{blob_id}", "Download a blob", streams.get_blob, streams.OCTETS),
)
