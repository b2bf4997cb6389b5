"""Putting into words what users' code has raised, whatever its exception does when it is asked."""

from collections.abc import Iterator

from noeta_client.contract.text import clean

_ERRORS_SHOWN = 10


def describe(error: BaseException) -> str:
    """The error's type and text. A group, such as a TaskGroup raises, is described by what is in it."""
    errors = list(leaves(error))
    texts = [f"{type(each).__name__}: {message_of(each)}" for each in errors[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        texts.append(f"and {len(errors) - _ERRORS_SHOWN} more")
    return "; ".join(texts)


def message_of(error: BaseException) -> str:
    try:
        return clean(str.__str__(str(error)))
    except BaseException as fault:
        return f"(its __str__ raised {type(fault).__name__})"


def leaves(error: BaseException) -> Iterator[BaseException]:
    pending = [error]
    while pending:
        if isinstance(each := pending.pop(), BaseExceptionGroup):
            pending += reversed(each.exceptions)
        else:
            yield each


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and all that led to it, through groups and chains."""
    pending, seen = [error], set()
    while pending:
        for each in leaves(pending.pop()):
            if id(each) not in seen:
                seen.add(id(each))
                yield each
                pending += filter(None, (each.__cause__, each.__context__))


class Failed(Exception):
    """Users' code raised `error`, which may be any BaseException. The text of this one is safe to use."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(describe(error))
        self.error = error
