"""What a runner makes of the store's word that a model may not be called."""

from noeta_client import v1 as pb

# The refusals that no wait would lift, each with the reason for which the turn fails.
BARRED = {pb.WITHHELD_NO_PRICE: "no_price", pb.WITHHELD_OVER_LIMIT: "llm_error"}


class OverBudget(Exception):
    """A budget is spent. If this reaches the loop, the task waits and later takes the same step again."""


def check_budget(result: pb.AppendResult) -> None:
    if result.withheld == pb.WITHHELD_BUDGET:
        raise OverBudget(result.detail)
