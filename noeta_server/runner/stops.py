"""Why a runner breaks off what it is doing for a task, be that an agent or a workflow."""


class Interrupted(Exception):
    """A cancel cut an effect short. The next commit fetches it."""


class CannotRun(Exception):
    """Another runner may be able to run the task. Whatever is staged is dropped."""


class NeedsOwnProcess(Exception):
    """A suspect task is about to start an unsafe effect, which the suspects beside it might cut short."""
