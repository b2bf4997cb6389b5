"""Who may call each RPC of the store. A store does not start with an RPC that is missing here."""

from google.protobuf.descriptor import MethodDescriptor

from noeta_server.startup import StartupError
from noeta_server.store import Role

# For whatever reaches past one namespace, such as a copy of the whole database.
_ROOT = Role.ROOT
_ADMINS = Role.ADMIN | _ROOT
_RUNNERS = Role.RUNNER | _ADMINS
_CLIENTS = Role.CLIENT | _ADMINS
_READERS = Role.READ | _CLIENTS

_ALLOWED = {
    "StoreService.Create": _CLIENTS,
    "StoreService.CreateBatch": _CLIENTS,
    "StoreService.Post": _CLIENTS | _RUNNERS,
    "StoreService.SetBudget": _CLIENTS,
    "StoreService.Events": _READERS | _RUNNERS,
    "StoreService.Watch": _READERS,
    "StoreService.GetTask": _READERS,
    "StoreService.Explain": _READERS,
    "StoreService.GetUsage": _READERS,
    "StoreService.ListTasks": _READERS,
    "StoreService.ListPending": _READERS,
    "StoreService.ListAgents": _READERS,
    "BlobService.PutBlob": _CLIENTS | _RUNNERS,
    "BlobService.GetBlob": _READERS | _RUNNERS,
    "ScheduleService.PutSchedule": _CLIENTS,
    "ScheduleService.PauseSchedule": _CLIENTS,
    "ScheduleService.ResumeSchedule": _CLIENTS,
    "ScheduleService.DeleteSchedule": _CLIENTS,
    "ScheduleService.ListSchedules": _READERS,
    "ClaimService.Register": _RUNNERS,
    "ClaimService.Claim": _RUNNERS,
    "ClaimService.Append": _RUNNERS,
    "ClaimService.ClaimStream": _RUNNERS,
    "ClaimService.AppendStream": _RUNNERS,
    "ClaimService.Renew": _RUNNERS,
    "ClaimService.Release": _RUNNERS,
    "ClaimService.WatchInboxes": _RUNNERS,
    "ClaimService.Publish": _RUNNERS,
    "ClaimService.PutSnapshot": _RUNNERS,
    "ClaimService.GetSnapshot": _RUNNERS,
    "AdminService.CreateToken": _ADMINS,
    "AdminService.ListTokens": _ADMINS,
    "AdminService.RevokeToken": _ADMINS,
    "AdminService.ListRunners": _ADMINS,
    "AdminService.Verify": _ADMINS,
    "AdminService.DeleteTree": _ADMINS,
    "AdminService.Export": _ADMINS,
    "AdminService.Import": _ADMINS,
    "AdminService.Backup": _ROOT,
    "SessionService.GetCaller": _READERS | _RUNNERS,
    "SessionService.CreateSignInLink": _READERS,
    "SessionService.SignIn": Role.LINK,
    "SessionService.SignOut": _READERS,
}
# What these make would outlast the session that made it, or would let it renew itself for ever.
NOT_FOR_SESSIONS = ("CreateToken", "CreateSignInLink")


def allowed_roles(method: MethodDescriptor) -> Role:
    name = method.full_name.removeprefix("noeta.v1.")
    if name not in _ALLOWED:
        raise StartupError(f"Refusing to serve {name}, which has no role; give it one in {__name__}")
    return _ALLOWED[name]
