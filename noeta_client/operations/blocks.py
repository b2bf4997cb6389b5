"""A block in words, as both Explain and the command line give it."""

import shlex

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word


def blocked_finding(blocked: pb.Blocked) -> pb.Finding:
    resume = f"noeta resume {shlex.quote(blocked.task_id)}"
    if blocked.cause == pb.BLOCK_CAUSE_REPLAY_CONFLICT:
        remedy = f"{resume} --reuse takes the recorded result, or {resume} --rerun runs the new call"
    elif blocked.cause == pb.BLOCK_CAUSE_NEWER_LOG:
        remedy = "Start a runner of the release of Noeta that wrote its log, or of a later one"
    else:
        remedy = f"Deploy a version that mends it, or try it again with {resume}"
    text = f"It is blocked ({enum_word(pb.BlockCause, blocked.cause)}): {blocked.message}"
    return pb.Finding(task_id=blocked.task_id, kind=pb.FINDING_KIND_BLOCKED, text=text, remedy=remedy)
