"""Random rules, texts and cuts over an alphabet small enough for them to collide often."""

from contextlib import contextmanager
from itertools import pairwise

from hypothesis import reject
from hypothesis import strategies as st

from ibexd.core.detect.syntax import PatternError, parse
from ibexd.errors import StageFailed

_atoms = st.sampled_from(["a", "b", "ab", "1", " ", "é", "[ab]", "[^a]", r"\d", r"\w", r"\s", "."])
_asserts = st.sampled_from(
    [r"\b", r"\B", "^", "$", r"\Z", "(?m:^)", "(?m:$)", "(?<=a)", "(?<!b)", "(?<=ab|1)", "(?i:A)"]
)
_quantifiers = st.sampled_from(["?", "*", "+", "{2}", "{1,3}", "{2,}", "+?", "*?", "++", "{1,2}?"])


def _grow(inner):
    return st.one_of(
        st.lists(inner, min_size=2, max_size=3).map("".join),
        st.builds("(?:{}|{})".format, inner, inner),
        st.builds("(?:{}){}".format, st.builds("{}{}".format, _atoms, inner), _quantifiers),
        st.builds("(?:{}){}".format, _atoms, _quantifiers),
        st.builds("(?{}{})".format, st.sampled_from("=!>"), inner),
    )


def _accepted(pattern):
    try:
        parse(pattern)
    except PatternError:
        return False
    return True


patterns = st.recursive(_atoms | _atoms | _asserts, _grow, max_leaves=6).filter(_accepted)
rule_sets = st.lists(patterns, min_size=1, max_size=3).map(
    lambda found: {f"r{index}": pattern for index, pattern in enumerate(found)}
)
texts = st.text("aab1 é\n", max_size=40)


@contextmanager
def unless_it_runs_away():
    """A random pattern can be exponential. That fails closed, as another test shows."""
    try:
        yield
    except (StageFailed, TimeoutError):
        reject()


def cut(sequence, points):
    edges = [0, *sorted(points), len(sequence)]
    return [sequence[start:end] for start, end in pairwise(edges)]


def cuts(sequence):
    return st.lists(st.integers(0, len(sequence)), max_size=20).map(lambda p: cut(sequence, p))


def random_cut(sequence, rng, longest):
    pieces, start = [], 0
    while start < len(sequence):
        size = rng.randint(1, longest)
        pieces.append(sequence[start : start + size])
        start += size
    return pieces
