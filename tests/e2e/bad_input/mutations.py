"""Small damage to valid JSON, which reaches further into a reader than noise does."""

import copy

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

AWKWARD = [
    *(None, True, False, [], {}, [None], [[]], [{}], ["a"], {"type": "text"}, {"a": 1}),
    *(0, 1, 2, -1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 1, 2**64, 10**400, 0.5, -0.0, 1e308),
    *(float("nan"), float("inf"), "NaN", "-Infinity"),
    *("", " ", "a", "1", "{", "{}", "\0", "\ud83d", "\udc00", "😀", "a#b", "x" * 257),
]
VALUES = st.recursive(
    st.sampled_from(AWKWARD) | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)
# Left to itself, Hypothesis favours the first few places in a sample. A seed spreads damage evenly.
RANDOMS = st.randoms(use_true_random=True)


def sizes(quick, long):
    """Runs a test twice, with `examples` as a decorator that says how many to try."""

    def seeded(count):
        return settings(
            derandomize=True,
            max_examples=count,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )

    both = [
        pytest.param(seeded(quick), id="quick"),
        pytest.param(seeded(long), id="long", marks=pytest.mark.long),
    ]
    return pytest.mark.parametrize("examples", both)


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def mutated(random, sample, arbitrary):
    """A copy in which up to three values are dropped, repeated, moved or replaced."""
    sample = copy.deepcopy(sample)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(sample))):
            break
        holder, key = random.choice(places)
        move = random.choice(["drop", "repeat", "borrow", "arbitrary", "awkward", "alike", "alike"])
        if move == "drop":
            del holder[key]
        elif move == "repeat" and isinstance(holder, list):
            holder.insert(random.randrange(len(holder)), copy.deepcopy(holder[key]))
        else:
            choices = {
                "borrow": [other[name] for other, name in places if name == key],
                "arbitrary": [arbitrary],
                "alike": [value for value in AWKWARD if type(value) is type(holder[key])],
            }
            holder[key] = copy.deepcopy(random.choice(choices.get(move) or AWKWARD))
    return sample


def garbled(random, data):
    """The bytes with a short stretch replaced, or cut off there."""
    at = random.randrange(len(data))
    if random.random() < 0.2:
        return data[:at]
    pieces = [b"", b"\xff", b"\0", b'"', b"\\", b"\\ud800", b"\n", b"e999", b"9" * 5000, b"[" * 2000, b"-"]
    return data[:at] + random.choice([*pieces, random.randbytes(1)]) + data[at + random.randrange(3) :]
