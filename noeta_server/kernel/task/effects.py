"""When an effect may be started again: after a crash, and after a try that raised.

An effect is a model call, a tool call or a workflow's step. These rules serve all three.
"""

import math
from dataclasses import KW_ONLY, dataclass

import msgspec

from noeta_client import v1 as pb

MAX_RESTARTS = 3
_DEFAULT_ATTEMPTS = 3
# A wait is at most a tenth of the time spent failing so far, within these bounds. So a short outage is
# soon seen to be over, and a day-long one adds only a few hundred tries to the log.
_LONGEST_DELAY_S = (60.0, 600.0)

_Exceptions = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True)
class Retry:
    """The author's word that a try which raised may be repeated. The waits between tries are durable.

    Args:
        attempts: The most tries, the first included. With neither this nor `within`, three.
        within: Seconds from the first failure, after which no try starts.
        first_delay: Seconds before the second try. Each wait doubles, with jitter, up to a minute,
            and up to ten minutes in a long outage.
        on: The exceptions that allow another try. By default, any Exception but a ToolError.
    """

    attempts: int | None = None
    _: KW_ONLY
    within: float | None = None
    first_delay: float = 1.0
    on: _Exceptions | None = None

    def __post_init__(self) -> None:
        if self.attempts is not None and (type(self.attempts) is not int or self.attempts < 1):
            raise ValueError(f"Retry's attempts must be a whole number from 1, not {self.attempts!r}")
        for name in ("first_delay", *(() if self.within is None else ("within",))):
            if not (isinstance(seconds := getattr(self, name), int | float) and 0 <= seconds < 1e10):
                raise ValueError(f"Retry's {name} must be a number of seconds from 0, not {seconds!r}")
        if self.on is not None:
            kinds = tuple(self.on) if isinstance(self.on, tuple | list | set) else (self.on,)
            if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
                raise TypeError(f"Retry's `on` takes exception classes, not {self.on!r}")
            object.__setattr__(self, "on", kinds)


def check_retry(retry: object, owner: str) -> None:
    if not isinstance(retry, Retry | None):
        raise TypeError(f"the retry of {owner} must be a Retry, such as Retry(attempts=5), not {retry!r}")


class Policy(msgspec.Struct, frozen=True):
    """What an effect's author has said about running it."""

    # It may be started again when it is not known how far it got.
    retry_safe: bool = False
    timeout: float | None = None
    retry: Retry | None = None


class Progress(msgspec.Struct, kw_only=True):
    """How far the log shows that an effect with no result has got."""

    starts: int = 0
    # Tries that raised and are to be repeated.
    failures: int = 0
    failing_since: float = 0.0
    # Set from a failed try until the next start.
    retry_at: float | None = None

    @property
    def in_flight(self) -> bool:
        """It started, and nothing says how that try ended."""
        return self.starts > 0 and self.retry_at is None

    def note_start(self) -> None:
        self.starts += 1
        self.retry_at = None

    def note_failure(self, retry: pb.Retry) -> None:
        # A hook's model call records only the last of its quick tries.
        self.failures = max(self.failures + 1, retry.attempt)
        self.failing_since = self.failing_since or max(retry.until - retry.delay, 0)
        self.retry_at = retry.until


def why_not_restart(progress: Progress, retry_safe: bool) -> str | None:
    """For an effect that no runner is running: why its outcome must be left unknown, if it must."""
    if not progress.in_flight:
        return None
    if not retry_safe:
        return "its runner stopped while it ran, and it is not safe to repeat"
    if (crashes := progress.starts - progress.failures) > MAX_RESTARTS:
        return f"its runner stopped during each of {crashes} tries"
    return None


def retry_delay(retry: Retry, progress: Progress, now: float, jitter: float, at_least: float) -> float | None:
    """Seconds to wait after a try that has just failed, or None if it was the last. `jitter` is 0 to 1."""
    attempts = retry.attempts or (_DEFAULT_ATTEMPTS if retry.within is None else math.inf)
    failing_for = now - (progress.failing_since or now)
    left = math.inf if retry.within is None else retry.within - failing_for
    if progress.failures + 1 >= attempts or left <= at_least:
        return None
    longest = min(max(_LONGEST_DELAY_S[0], failing_for / 10), _LONGEST_DELAY_S[1])
    ceiling = min(retry.first_delay * 2.0 ** min(progress.failures, 60), max(longest, retry.first_delay))
    # Callers that were all told to wait for the same time must not all come back together.
    return min(max(ceiling * (1 + jitter) / 2, at_least * (1 + jitter / 4)), left)


def unknown_text(subject: str, cause: str) -> str:
    return f"{subject} outcome is unknown: {cause}. It may have taken effect; check before repeating it."
