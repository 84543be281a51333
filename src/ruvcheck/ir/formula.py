"""Pieces of code in the notation that Fortran and R share."""

import re
from collections.abc import Callable


def plain_text(text: str) -> str:
    """A user's text, safe in a comment."""
    return re.sub(r"[^\w .,=<>+/-]", "?", text, flags=re.ASCII)[:60]


def sd_formula(form: str, name: Callable[[str], str], f: str, over_f: bool) -> str:
    """`name` gives each term's parameter. `over_f` divides by the prediction, which gives the SD of logs."""
    if form == "constant":
        return name("sd")
    parts = []
    if form in ("additive", "combined1", "combined2"):
        parts.append(name("add_sd") + f"/{f}" * over_f)
    if form == "power":
        parts.append(f"{name('prop_sd')}*{f}**" + (f"({name('power')} - 1)" if over_f else name("power")))
    elif form != "additive":
        parts.append(name("prop_sd") + f"*{f}" * (not over_f))
    if form == "combined2":
        squares = (f"({part})**2" if "*" in part or "/" in part else f"{part}**2" for part in parts)
        return f"sqrt({' + '.join(squares)})"
    return f"({' + '.join(parts)})" if len(parts) > 1 else parts[0]
