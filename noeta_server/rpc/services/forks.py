"""Turns a fork into the create that it stands for."""

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins, to_builtins
from noeta_server.rpc.validation.inputs import prepare_config


def as_create(fork: pb.ForkRequest, source: pb.TaskCreated, agent_now: str) -> pb.CreateRequest:
    """Whatever the fork does not give comes from the first event of its source.

    After a hand-off, a fork of the whole log goes to the agent that has the source now.
    """
    create = pb.CreateRequest(
        agent=fork.agent or (source.agent if fork.HasField("through") else agent_now),
        queue=fork.queue or source.queue,
        config=_config(fork, source.config),
        history_from=fork.task_id,
        history_through=fork.through if fork.HasField("through") else None,
        say=fork.say if fork.HasField("say") else None,
        context_json=fork.context_json,
        secrets=fork.secrets,
        labels=fork.labels,
        dedupe_key=fork.dedupe_key,
        request_id=fork.request_id,
    )
    if fork.HasField("text"):
        create.text = fork.text
    return create


def _config(fork: pb.ForkRequest, inherited: pb.TaskConfig) -> pb.TaskConfig:
    if not fork.config.ByteSize() and not fork.unset_config:
        return inherited
    prepare_config(fork.config)
    # In the JSON form each key of `extra_json` stands beside the other settings, so it is replaced by itself.
    settings = to_builtins(inherited)
    for key in fork.unset_config:
        settings.pop(key, None)
    return from_builtins(settings | to_builtins(fork.config), pb.TaskConfig)
