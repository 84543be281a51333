"""Lines of text for a console: safe to print, wrapped, and cut to a height."""

import codecs
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

STATUS_STYLES = {"findings": "finding", "clear": "clear", "alarm": "caution", "undecided": "caution"}
_STYLES = {"strong": "1", "faint": "2", "finding": "1;31", "clear": "1;32", "caution": "33", "alarm": "1;7"}
_SPELLED = {"≤": "<=", "≥": ">=", "−": "-", "–": "-", "√": "sqrt", "²": "^2", "·": "*", "×": "x", "…": "..."}
_SPELLED |= {"ν": "nu", "η": "eta", "ε": "eps", "λ": "lambda", "±": "+/-", "µ": "u", "μ": "u", "─": "-"}


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_SPELLED.get(sign) or ascii(sign)[1:-1] for sign in lacking), error.end


codecs.register_error("ruvcheck", _spell)


@dataclass(frozen=True)
class Screen:
    width: int = 80
    encoding: str = "utf-8"
    colour: bool = False

    def encodable(self, text: str) -> str:
        return text.encode(self.encoding, "ruvcheck").decode(self.encoding)

    def safe(self, text: str) -> str:
        """One line that the console can encode, in which no control character of the user's acts."""
        if not text.isprintable():
            text = "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)
        return self.encodable(text)

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.colour and style and text.strip() else text

    def wrap(self, text: str, style: str = "", lead: str = "", most: int | None = None) -> list[str]:
        """A paragraph that hangs from `lead`, in at most `most` lines."""
        lines = textwrap.wrap(
            self.safe(text),
            self.width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_on_hyphens=False,
            max_lines=most,
            placeholder=" ...",
        )
        return [self.paint(line, style) for line in lines]

    def clip(self, text: str, width: int) -> str:
        """Keeps the end, which is what tells paths apart."""
        text = self.safe(text)
        return text if len(text) <= width else "..." + text[len(text) - max(width - 3, 1) :]


@dataclass(frozen=True)
class Part:
    """Lines that stand or go together. Rank 0 always stands; the higher the rank, the sooner it goes."""

    lines: Sequence[str]
    rank: float = 0
    topic: str = ""
    """What to call it when it is left out."""


def fitted(parts: Iterable[Part], heights: dict[float, int]) -> tuple[list[str], list[str]]:
    """The lines that stand, and the topics that went. `heights` has the room for ranks under each key."""
    parts = list(parts)
    used, gone = 0, set()
    for index in sorted(range(len(parts)), key=lambda index: parts[index].rank):
        part = parts[index]
        room = next(height for below, height in heights.items() if part.rank < below)
        if part.rank and used + len(part.lines) > room:
            gone.add(index)
        else:
            used += len(part.lines)
    lines = [line for index, part in enumerate(parts) if index not in gone for line in part.lines]
    return lines, [parts[index].topic for index in sorted(gone) if parts[index].topic]
