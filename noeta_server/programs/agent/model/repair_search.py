"""Finding the smallest change to a refused request that the provider accepts.

Kinds of repair are tried from the mildest to the widest. Once one that leaves out several items is
accepted, they are put back by halves, newest first, until only the refused ones are out. Each record holds
the whole state of the search, so another runner can carry it on.
"""

import base64
from collections import Counter
from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_server.kernel.agent.repairs import NOUNS, asked, items_in, key_of, kind_of
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import AgentState, Repaired
from noeta_server.models.refusals import named_strings
from noeta_server.models.remote import RemoteModel
from noeta_server.programs.agent.model.outgoing import IMAGE_SIDE, Outgoing
from noeta_server.sdk.model import Model, ModelError

_MOST_TRIES = 20
# The lowest common limit on the images in a request is five.
_MANY_FILES = 6


class RepairSearch:
    """Plans the repair that follows one try."""

    def __init__(self, state: AgentState, model: Model, outgoing: Outgoing) -> None:
        self._model, self._outgoing = model, outgoing
        self._messages = messages = state.history.conversation.messages
        self._last = state.turn.repairs.get(model.name) or pb.Repair()
        self._accepted_before = state.history.replied_by == model.name
        exempt = asked(messages) | state.history.repairs.get(model.name, Repaired()).left_out
        # Each item that may be left out, with the index of the first message that holds it.
        self._items: dict[str, tuple[int, pb.Block]] = {}
        for index, message in enumerate(messages):
            for block in items_in(message):
                if (key := key_of(block)) not in exempt:
                    self._items.setdefault(key, (index, block))
        self._files = [key for key, (_, block) in self._items.items() if attachment_of(block)]
        self._replies = [index for index, each in enumerate(messages) if each.role == pb.ROLE_ASSISTANT]

    async def after_refusal(self, error: ModelError, sent: ModelRequest) -> pb.Repair | None:
        """None once nothing is left to try."""
        last, search = self._last, self._last.search
        if search.restored:
            out, confirmed = _split(last.left_out, search.confirmed)
            unsure, restored = [*out, *search.restored], len(search.restored)
            if restored > 1:
                return self._restoring(unsure, confirmed, restored // 2)
            return self._restoring(unsure[:-1], [unsure[-1], *confirmed], len(unsure) - 1)
        if search.tries >= _MOST_TRIES:
            return None
        if error.fault == "thinking" and not (last.HasField("changed_from") and last.changed_from == 0):
            repair = pb.Repair()
            repair.CopyFrom(last)
            repair.changed_from = 0
            return self._finished(repair)
        for step, kind in enumerate(await self._kinds(error, sent), 1):
            if kind is not None and step > search.step:
                kind.search.step = step
                return self._finished(kind)
        return None

    def after_acceptance(self) -> pb.Repair | None:
        """A smaller repair to try, or None if this one is to last."""
        last, search = self._last, self._last.search
        unsure, confirmed = _split(last.left_out, search.confirmed)
        if not unsure or len(last.left_out) == 1 or search.tries >= _MOST_TRIES:
            return None
        count = (len(search.restored) or len(unsure)) + 1
        return self._restoring(unsure, confirmed, min(count // 2, len(unsure) - (not confirmed)))

    def loses_attachments(self, repair: pb.Repair) -> bool:
        return not set(self._files).isdisjoint(repair.left_out)

    async def _kinds(self, error: ModelError, sent: ModelRequest) -> list[pb.Repair | None]:
        """Every kind of repair, in the order of trial. Those that cannot help are None."""
        side = self._outgoing.image_side(self._model, self._last)
        scaled = pb.Repair(image_side=IMAGE_SIDE) if not side and await self._scaling_changes() else None

        def without(keys: Sequence[str], drop_extras: bool = False) -> pb.Repair | None:
            # Images stay scaled, since their size may be a second cause.
            repair = pb.Repair(left_out=keys, image_side=self._last.image_side, drop_extras=drop_extras)
            return repair if keys else None

        newest_reply = self._replies[-1] if self._replies else -1
        new = [key for key, (index, _) in self._items.items() if index > newest_reply]
        files, everything, oldest = self._files, list(self._items), None
        if self._accepted_before and len(files) >= _MANY_FILES and files[-1] in new:
            # The older files were accepted before, so their number is to blame. Half makes room for a while.
            oldest = pb.Repair(left_out=files[: len(files) // 2], image_side=self._last.image_side)
            oldest.search.confirmed = len(oldest.left_out)
        if error.fault == "overflow":
            # Compaction has already done what can be done about text.
            return [scaled, None, None, oldest, without(files)]
        blocks = [block for index in self._replies for block in self._messages[index].content]
        has_extras = any(block.HasField("extras") for block in blocks)
        has_reasoning = has_extras or any(block.HasField("thinking") for block in blocks)
        return [
            scaled,
            # A refusal that does not come twice must not cost an item.
            pb.Repair(image_side=self._last.image_side)
            if everything and not self._last.search.tries
            else None,
            without(await self._named(error, sent, side)),
            oldest,
            without(files),
            pb.Repair(changed_from=0, drop_extras=True) if has_reasoning else None,
            without(new) if new not in (files, everything) else None,
            without(everything) if everything != files else None,
            without(everything, drop_extras=True) if has_extras else None,
        ]

    async def _scaling_changes(self) -> bool:
        for key in self._files:
            block, sent_for = self._items[key][1], self._outgoing.sent_for
            if await sent_for(block, self._model, IMAGE_SIDE) != await sent_for(block, self._model, 0):
                return True
        return False

    async def _named(self, error: ModelError, sent: ModelRequest, side: int) -> list[str]:
        """The items at the position that the error gives, if it gives one."""
        if not isinstance(self._model, RemoteModel):
            return []
        strings, named = named_strings(str(error), self._model.encode(sent)), []
        for key, (_, item) in self._items.items() if strings else ():
            for block in await self._outgoing.sent_for(item, self._model, side):
                file = attachment_of(block)
                mark = base64.b64encode(file.data).decode() if file else block.text
                if mark and any(string.endswith(mark) for string in strings):
                    named.append(key)
                    break
        return named

    def _restoring(self, unsure: list[str], confirmed: list[str], count: int) -> pb.Repair:
        """Put back the newest `count` of the unsure items. The last try puts none back, so it is accepted."""
        last = self._last
        if last.search.tries + 1 >= _MOST_TRIES or not count:
            unsure, confirmed, count = [], [*unsure, *confirmed], 0
        out, restored = _split(unsure, count)
        search = pb.RepairSearch(step=last.search.step, restored=restored, confirmed=len(confirmed))
        repair = pb.Repair(
            left_out=[*out, *confirmed],
            image_side=last.image_side,
            drop_extras=last.drop_extras,
            search=search,
        )
        if last.HasField("changed_from"):
            repair.changed_from = last.changed_from
        return self._finished(repair)

    def _finished(self, repair: pb.Repair) -> pb.Repair:
        repair.model, repair.search.tries = self._model.name, self._last.search.tries + 1
        changed = [*repair.left_out, *(self._files if repair.image_side else ())]
        starts = [self._items[key][0] for key in changed if key in self._items]
        if repair.drop_extras:
            repair.changed_from = 0
        elif starts and not repair.HasField("changed_from"):
            repair.changed_from = min(starts)
        repair.summary = _summary(repair)
        return repair


def _split(keys: Sequence[str], last: int) -> tuple[list[str], list[str]]:
    cut = len(keys) - last
    return list(keys[:cut]), list(keys[cut:])


def _summary(repair: pb.Repair) -> str:
    counts = Counter(NOUNS[kind_of(key)] for key in repair.left_out)
    dropped = [f"{count} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items()]
    if repair.drop_extras:
        dropped.append("earlier reasoning and the provider's extra fields")
    elif repair.HasField("changed_from") and not (dropped or repair.image_side):
        dropped.append("earlier reasoning")
    parts = [f"with images fitted to {repair.image_side} px"] if repair.image_side else []
    parts += [f"without {', '.join(dropped)}"] if dropped else []
    return " and ".join(parts) or "unchanged"
