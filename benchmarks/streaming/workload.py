"""A conversation of streamed calls, and what the mock answers."""

OPENING, RESULT = "word " * 4000, "x" * 1024
PIECES = [f"w{number:03} " for number in range(100)]
REPLY = "".join(PIECES)
# The first replies of a conversation each end with a call of the tool `work`.
ROUNDS = 2
MODELS = {"chat": "gpt-4o", "responses": "gpt-4o", "anthropic": "claude-sonnet-4-5"}


async def work() -> str:
    """Do one piece of work."""
    return RESULT


def check_pieces(pieces: list[str], calls: int) -> None:
    """A system that hands over whole replies has not streamed, and fails this."""
    if pieces != PIECES * calls:
        raise RuntimeError(f"a conversation's replies did not come piece by piece: {pieces}")


def check(texts: list[str], calls: int) -> None:
    if texts != [REPLY] * calls:
        raise RuntimeError(f"a conversation's replies were not whole: {texts}")
