"""NM-TRAN's names and functions, as the IR's."""

import re
from collections.abc import Callable
from functools import lru_cache, reduce

from ruvcheck.ir.tree import Apply, Expression, Kind, Symbol, call

_KINDS = {
    **dict.fromkeys(("THETA", "OMEGA", "SIGMA"), Kind.PARAMETER),
    "ETA": Kind.EFFECT,
    "EPS": Kind.ERROR,
    "A": Kind.STATE,
    "DADT": Kind.SLOPE,
    "MPAST": Kind.PASSED,
    "MNEXT": Kind.UPCOMING,
}
_TINY, _LARGEST_EXPONENT = 2.8e-103, 100.0
"""Those of NONMEM's protected functions."""
_PLAIN = "exp log log10 sqrt sin cos tan asin acos atan sinh cosh tanh abs"
_RENAMED = {
    **{prefix + name.upper(): name for name in _PLAIN.split() for prefix in ("", "D")},
    **dict.fromkeys(("INT", "DINT", "AINT"), "trunc"),
    **dict.fromkeys(("NINT", "DNINT"), "round"),
    **dict.fromkeys(("MOD", "DMOD"), "fmod"),
    **dict.fromkeys(("MIN", "DMIN1"), "min"),
    **dict.fromkeys(("MAX", "DMAX1"), "max"),
    **dict.fromkeys(("SIGN", "DSIGN"), "sign"),
    **{"ALOG": "log", "FLOOR": "floor", "CEILING": "ceil", "GAMLN": "lgamma", "PHI": "phi", "PZR": "nonzero"},
}
_FORMULAS: dict[str, Callable[[Expression], Expression]] = {
    **dict.fromkeys(("DBLE", "REAL", "FLOAT"), lambda x: x),
    "PEXP": lambda x: call("exp", call("min", x, _LARGEST_EXPONENT)),
    "PLOG": lambda x: call("log", call("max", x, _TINY)),
    "PLOG10": lambda x: call("log10", call("max", x, _TINY)),
    "PSQRT": lambda x: call("sqrt", call("max", x, 0.0)),
    "PDZ": lambda x: call("/", 1.0, call("nonzero", x)),
    "PNP": lambda x: call("max", x, _TINY),
    "PNG": lambda x: call("max", x, 0.0),
    "PHE": lambda x: call("min", x, _LARGEST_EXPONENT),
}
_SPELLED = {ours: theirs for theirs, ours in reversed(_RENAMED.items())}
VERBATIM = "VERBATIM_FORTRAN"


@lru_cache(maxsize=1 << 16)
def symbol(name: str) -> Symbol:
    """Which plain names are data items is settled only once the data set is known."""
    found = re.fullmatch(r"(\w+)\((\d{1,9})(,\d+)?\)", name)
    return Symbol(name, _KINDS.get(found[1], Kind.VARIABLE), int(found[2])) if found else Symbol(name)


Y, F, DV, F_FLAG = map(symbol, ("Y", "F", "DV", "F_FLAG"))
RANDOM = (Kind.EFFECT, Kind.ERROR, Kind.STATE, F)


def function(name: str, arguments: tuple[Expression, ...], protect: bool) -> Expression:
    """`protect` is $ABBREVIATED's option."""
    plain = _RENAMED.get(name, "")
    if protect and f"P{plain.upper()}" in _FORMULAS:
        name = f"P{plain.upper()}"
    if name in _FORMULAS and len(arguments) == 1:
        return _FORMULAS[name](*arguments)
    if plain in ("min", "max") and len(arguments) > 1:
        return reduce(lambda a, b: call(plain, a, b), arguments)
    return Apply(plain or ("verbatim Fortran" if name == VERBATIM else f"the function {name}"), arguments)


def as_fortran(node: Expression) -> str:
    """Fortran lets no sign follow another operator, so every negation keeps its brackets."""
    if not isinstance(node, Apply):
        return str(node).upper().removesuffix(".0")
    arguments = [as_fortran(argument) for argument in node.arguments]
    if node.function in _SPELLED:
        return f"{_SPELLED[node.function]}({','.join(arguments)})"
    if node.function == "negative":
        return f"(-{arguments[0]})"
    return f"({(f' {node.function} ' if node.function in '+-' else node.function).join(arguments)})"
