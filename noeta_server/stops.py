"""Why a runner breaks off what it is doing for a task, be that an agent or a workflow."""


class Interrupted(Exception):
    """A cancel cut an effect short. The next commit fetches it."""


class CannotRun(Exception):
    """Another runner may be able to run the task. Whatever is staged is dropped."""
