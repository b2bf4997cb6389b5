"""Stand-ins for a model, so that the example needs no key. They know "Refund N cents of order N"."""

import json
import re

from noeta_client import v1 as pb
from noeta_server.models import ScriptedModel, call

REFUND = re.compile(r"refund (\d+) cents of order (\d+)", re.IGNORECASE)


def read_turn(request):
    """The refund that the customer's last message asks for, and the result of the last call since."""
    wanted, tool, result = None, "", None
    for message in request.messages:
        for block in message.content:
            if block.HasField("tool_use"):
                tool = block.tool_use.name
            elif block.HasField("tool_result"):
                result = None if tool == "hand_off" else block.tool_result.content[0].text
            elif message.origin == pb.ORIGIN_HUMAN:
                wanted, result = REFUND.search(block.text), None
    return wanted, result


@ScriptedModel
def support(request):
    wanted, result = read_turn(request)
    if wanted:
        return call("hand_off", agent="billing")
    if result is None:
        return call("orders")
    line = "Order {id} is a {item} for {cents} cents, with {refunded} refunded."
    return " ".join(line.format(**order) for order in json.loads(result))


@ScriptedModel
def billing(request):
    wanted, result = read_turn(request)
    if not wanted:
        return call("hand_off", agent="support")
    return result or call("refund", order_id=int(wanted[2]), cents=int(wanted[1]))
