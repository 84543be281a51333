"""The kinds of remark, as every renderer names them."""

from collections import Counter
from collections.abc import Sequence


def kind_text(kind: str) -> str:
    return kind.replace("_", " ")


def kinds_text(kinds: Sequence[str]) -> str:
    return ", ".join(kind_text(kind) + f" ({n})" * (n > 1) for kind, n in Counter(kinds).items())


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
