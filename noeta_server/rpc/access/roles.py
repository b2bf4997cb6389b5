"""For each RPC of the store, who may call it and which limit it counts against.

A store does not start with an RPC that is missing here.
"""

from typing import NamedTuple

from google.protobuf.descriptor import MethodDescriptor

from noeta_client import v1 as pb
from noeta_server.rpc.streaming import batches
from noeta_server.startup import StartupError
from noeta_server.store import Role
from noeta_server.transport.traffic import Kind, Traffic


class Rule(NamedTuple):
    roles: Role
    traffic: Traffic
    # A console session may not make a token, a link or a webhook, since each would outlast the session.
    for_sessions: bool = True


# The root role is for whatever reaches past one namespace, such as a copy of the whole database.
_ROOT = Role.ROOT
_ADMINS = Role.ADMIN | _ROOT
_RUNNERS = Role.RUNNER | _ADMINS
_CLIENTS = Role.CLIENT | _ADMINS
_READERS = Role.READ | _CLIENTS

_READ = Traffic(Kind.READ)
_WRITE = Traffic(Kind.WRITE)
_STREAM = Traffic(Kind.STREAM)
_UPLOAD = Traffic(Kind.UPLOAD)


def _from_runners(kind: Kind) -> Traffic:
    return Traffic(kind, from_runners=True)


def _follows(request: pb.CreateRequest | pb.PostRequest) -> list[bool]:
    return [bool(request.follow)]


_RULES = {
    "StoreService.Create": Rule(_CLIENTS, Traffic(Kind.WRITE, traced=True, follows=_follows)),
    "StoreService.CreateBatch": Rule(
        _CLIENTS, Traffic(Kind.WRITE, traced=True, follows=batches.follows, answers=batches.answers)
    ),
    "StoreService.Fork": Rule(_CLIENTS, Traffic(Kind.WRITE, traced=True)),
    "StoreService.Post": Rule(_CLIENTS, Traffic(Kind.WRITE, follows=_follows)),
    "StoreService.Retry": Rule(_CLIENTS, _WRITE),
    "StoreService.Resolve": Rule(_CLIENTS, _WRITE),
    "StoreService.SetBudget": Rule(_CLIENTS, _WRITE),
    "StoreService.Events": Rule(_READERS | _RUNNERS, _READ),
    "StoreService.Watch": Rule(_READERS, _STREAM),
    "StoreService.GetTask": Rule(_READERS, _READ),
    "StoreService.Explain": Rule(_READERS, _READ),
    "StoreService.GetTimeline": Rule(_READERS, _READ),
    "StoreService.GetUsage": Rule(_READERS, _READ),
    "StoreService.SumUsage": Rule(_READERS, _READ),
    "StoreService.CancelTasks": Rule(_CLIENTS, _WRITE),
    "StoreService.RetryTasks": Rule(_CLIENTS, _WRITE),
    "StoreService.ListTasks": Rule(_READERS, _READ),
    "StoreService.ListTurns": Rule(_READERS, _READ),
    "StoreService.ListPending": Rule(_READERS, _READ),
    "StoreService.ListAgents": Rule(_READERS, _READ),
    "StoreService.ListVersions": Rule(_READERS, _READ),
    "CheckService.ListOpenTasks": Rule(_READERS, _READ),
    "CheckService.GetCost": Rule(_READERS, _READ),
    "BlobService.PutBlob": Rule(_CLIENTS | _RUNNERS, _UPLOAD),
    "BlobService.GetBlob": Rule(_READERS | _RUNNERS, _READ),
    "ScheduleService.PutSchedule": Rule(_CLIENTS, _WRITE),
    "ScheduleService.PauseSchedule": Rule(_CLIENTS, _WRITE),
    "ScheduleService.ResumeSchedule": Rule(_CLIENTS, _WRITE),
    "ScheduleService.DeleteSchedule": Rule(_CLIENTS, _WRITE),
    "ScheduleService.ListSchedules": Rule(_READERS, _READ),
    "LimitService.SetLimit": Rule(_CLIENTS, _WRITE),
    "LimitService.DeleteLimit": Rule(_CLIENTS, _WRITE),
    "LimitService.ListLimits": Rule(_READERS, _READ),
    "ActivityService.GetActivity": Rule(_READERS, _READ),
    "ClaimService.Register": Rule(_RUNNERS, _from_runners(Kind.WRITE)),
    "ClaimService.Claim": Rule(_RUNNERS, _from_runners(Kind.STREAM)),
    "ClaimService.Append": Rule(_RUNNERS, _from_runners(Kind.WRITE)),
    "ClaimService.ClaimStream": Rule(_RUNNERS, _from_runners(Kind.STREAM)),
    "ClaimService.AppendStream": Rule(_RUNNERS, _from_runners(Kind.STREAM)),
    # Refusing the next two would cost runners their tasks, and so add to the load.
    "ClaimService.Renew": Rule(_RUNNERS, _from_runners(Kind.UNLIMITED)),
    "ClaimService.Release": Rule(_RUNNERS, _from_runners(Kind.UNLIMITED)),
    "ClaimService.WatchInboxes": Rule(_RUNNERS, _from_runners(Kind.STREAM)),
    "ClaimService.Publish": Rule(_RUNNERS, _from_runners(Kind.WRITE)),
    "ClaimService.PutSnapshot": Rule(_RUNNERS, _from_runners(Kind.UPLOAD)),
    "ClaimService.GetSecrets": Rule(_RUNNERS, _from_runners(Kind.READ), for_sessions=False),
    "ClaimService.GetSnapshot": Rule(_RUNNERS, _from_runners(Kind.READ)),
    "AdminService.CreateToken": Rule(_ADMINS, _WRITE, for_sessions=False),
    "AdminService.ListTokens": Rule(_ADMINS, _READ),
    "AdminService.RevokeToken": Rule(_ADMINS, _WRITE),
    "AdminService.AddWebhook": Rule(_ADMINS, _WRITE, for_sessions=False),
    "AdminService.ListWebhooks": Rule(_ADMINS, _READ),
    "AdminService.RemoveWebhook": Rule(_ADMINS, _WRITE),
    "AdminService.ListRunners": Rule(_ADMINS, _READ),
    "AdminService.Verify": Rule(_ADMINS, _READ),
    "AdminService.DeleteTree": Rule(_ADMINS, _WRITE),
    "AdminService.DeleteTasks": Rule(_ADMINS, _WRITE),
    "AdminService.Export": Rule(_ADMINS, _READ),
    "AdminService.Import": Rule(_ADMINS, _UPLOAD),
    "AdminService.Backup": Rule(_ROOT, _READ),
    "SessionService.GetCaller": Rule(_READERS | _RUNNERS, _READ),
    "SessionService.CreateSignInLink": Rule(_READERS, _WRITE, for_sessions=False),
    "SessionService.SignIn": Rule(Role.LINK, _WRITE),
    "SessionService.SignOut": Rule(_READERS, _WRITE),
}


def rule_for(method: MethodDescriptor) -> Rule:
    name = method.full_name.removeprefix("noeta.v1.")
    if name not in _RULES:
        raise StartupError(f"Refusing to serve {name}, which has no role; give it one in {__name__}")
    return _RULES[name]
