"""Spreads a backlog's calls over the minute, so that a call which arrives beside it soon finds room."""

from collections.abc import Iterable, Sequence

from noeta_server.store.tasks.limits.holds import Hold

WINDOW_S = 60.0
# This share of a cap may go at once, or this many calls if that is more. The rest is spread evenly.
_BURST, _BURST_CALLS = 0.5, 10
# A backlog leaves this share for the calls that are ahead of it.
_KEPT_BACK = 0.03
# More root tasks of one priority than this in a line are a backlog themselves.
_FEW_ROOTS = 8


def keeps_pace(cap: float, size: int, used: Iterable[tuple[float, int]]) -> bool:
    """Whether a backlog may add a call of this size. `used` has the age and amount of each recent use.

    Every span that ends now may hold a burst and its part of the rest. So the minute is never spent early.
    """
    kept = cap * _KEPT_BACK
    # Keeping back less than one call would only waste it.
    share = cap - kept if size <= kept else cap
    burst, total = min(share, max(cap * _BURST, size * _BURST_CALLS)), size
    for age, amount in sorted(used):
        total += amount
        if amount and total > burst + (share - burst) * min(max(age, 0) / WINDOW_S, 1):
            return False
    return True


def ahead_of_backlog(front: Sequence[Hold]) -> Hold | None:
    """The first root task of the highest priority in a line, if children or lower priorities wait too."""
    roots = [hold for hold in front if hold.rank == front[0].rank and hold.task_id == hold.tree_id]
    return roots[0] if 0 < len(roots) <= _FEW_ROOTS and len(roots) < len(front) else None
