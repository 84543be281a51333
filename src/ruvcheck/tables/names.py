"""What a column's name tells: its role, or that it is an output of the fit."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ruvcheck.tables.formats import limits

_USUAL = {
    "subject": "id usubjid subjid subject subjectid subj subjectno subjectnumber patient patientid pid "
    "individual participant animal nmid sid",
    "time": "time ivar afrlt tafd atfd timeh timehr timehours t hours hour",
    "tad": "tad tsld tald atld aprlt timeafterdose",
    "dv": "dv lndv logdv ldv conc concentration cobs obs observed observation y aval response",
    "pred": "pred poppred ppred fitted0 predictfixed populationprediction predi cpredi cpred epred "
    "predictionpwres",
    "ipred": "ipred ipre cipredi cipred indivpredmode indpredmode indivpredmean indpredmean indivpredsaem "
    "predictioniwresmode predictioniwresmean predictioniwres "
    "fitted1 individualprediction indpred fitted prediction predicted",
    "iwres": "iwres iwre ciwresi ciwres indwresmode indwresmean indwressaem iwresmode iwresmean "
    "iwressimulated pearson z stdres stdresid standardizedresidual standardisedresidual",
    "sd": "sd ressd residualsd w",
    "cwres": "cwres cwresi",
    "npde": "npde npd",
    "residual": "residual residuals resid",
    "ires": "ires ciresi cires",
    "res": "res",
    "wres": "wres",
    "evid": "evid",
    "mdv": "mdv",
    "amt": "amt amount",
    "addl": "addl",
    "ii": "ii",
    "endpoint": "dvid ytype obsname endpoint obsid observationid paramcd analyte",
    "cmt": "cmt",
    "cens": "cens censored censoring blq bql bloq blqfn blqfl blqflag isblq cobsbql",
    "limit": "lloq loq alloq llq",
    "weight": "samplingweight",
    "draw": "draw",
    "chain": "chain",
    "replicate": "replicate irep rep repl repi sim simid isim nsim simulation",
    "row": "row num rownum rowid recno ref rxrow nlmixrrownums",
}
ROLES = {role: tuple(names.split()) for role, names in _USUAL.items()}
"""The usual names of each role, best first, as `key` spells them."""
RESIDUAL_ROLES = ("iwres", "sd", "cwres", "npde", "residual")
_KNOWN = frozenset(name for names in ROLES.values() for name in names)

_NO_COVARIATE = re.compile(
    r"""(et|eta|ebe|phi|eps|err|theta|mu|g|h|a|dadt)\d+ | (eta|η|κ).* | etc?\d.*
    | .*(pred(?!n|os)|wres|npde).* | [cenio]{0,2}resi? | (fitted|resid|predict).*
    | obji? | like(lihood)? | pd | f | y
    | (l|log|ln)?(tv|pop)?(cl[rmi]?|clint|v[cpdm]?|vss|vmax|km|q|k[ae]?|kel|k\d+t\d+|ktr|kin|kout|kdeg|ksyn
        |ke0|mtt|mat|alag|tlag|lag|bio|[fsdr](?=\d)|[ei]max|[ei]c50|e0|hill|gamma|alpha|beta|thalf)\d*(f|i)?
    | tv.* | auc.* | [ct](max|min|avg|trough) | c[cpe] | depot | cent(ral|er)? | periph(eral)?\d*
    | rate | ss | dur(ation)? | tinf | dosenum | limit | (lower|upper)lim | c | index | unnamed\d* | x?
    | column\d+ | rownames? | line | cdf.* | which(dose|reset) | (tad|reset)seq | (lags|bioav).+""",
    re.VERBOSE,
)


@lru_cache(maxsize=2 * limits.COLUMNS)
def key(name: str) -> str:
    """A name without case, punctuation, or a unit in brackets: "Time (h)" and "TIME" share a key."""
    name = re.sub(r"(?<=\w)\s*(\([^\d()][^()]*\)|\[[^\d\[\]][^\[\]]*\])\s*$", "", name[:200])
    name = re.sub(r"^\s*\|(.+)\|\s*$", r"abs\1", name)
    return "".join(filter(str.isalnum, name.lower()))


def candidates(columns: Sequence[str], role: str) -> list[str]:
    """The columns that bear a usual name of the role, best first. Of two spellings, capitals come first."""
    usual = ROLES[role]
    found = [column for column in columns if key(column) in usual]
    return sorted(found, key=lambda column: (usual.index(key(column)), not column.isupper()))


def usual(columns: Sequence[str], role: str) -> str | None:
    found = candidates(columns, role)
    if not found and role == "subject":
        pattern = r"(subj|pat|anim|indiv|partic|person|volunt|rat|mouse|dog).*(id|no|nr|num|number|code)|idno"
        found = [column for column in columns if re.fullmatch(pattern, key(column))]
    return found[0] if found else None


def spelled(columns: Sequence[str], name: str, loosely: bool = True) -> str | None:
    """The column that a user means by `name`: as typed, else in another case, else (`loosely`) by its key."""
    for spelling in (str, lambda text: text.strip().casefold(), key)[: 3 if loosely else 2]:
        for column in columns:
            if spelling(column) == spelling(name) != "":
                return column
    return None


def count_known(cells: Iterable[str]) -> int:
    return len({key(cell) for cell in cells} & _KNOWN)


def may_be_covariate(name: str) -> bool:
    """False for what is, by its name, an output of the fit, a dosing item or a row counter."""
    return not (key(name) in _KNOWN or name.startswith("_") or _NO_COVARIATE.fullmatch(key(name)))


def distinct(names: Iterable[str]) -> list[str]:
    """Names made unique: a repeat of DV becomes DV_2, and a blank one is named after its place."""
    seen: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for place, name in enumerate(names, 1):
        # To polars, a name such as ^a$ or * is a pattern.
        base = unique = " ".join(name.split()).lstrip("^*\ufeff") or f"column_{place}"
        while unique in seen:
            repeats[base] = repeats.get(base, 1) + 1
            unique = f"{base}_{repeats[base]}"
        seen[unique] = None
    return list(seen)


def has_residuals(columns: Sequence[str]) -> bool:
    """Whether a header names a subject and a standardized residual. Phoenix's IVAR implies a subject."""
    keys = set(map(key, columns))
    residuals = {*ROLES["iwres"], *ROLES["cwres"], *ROLES["npde"]} - {"iwressimulated"}
    has_residual = bool(keys & residuals) or any(column.lower().endswith("_iwres") for column in columns)
    return has_residual and ("ivar" in keys or usual(columns, "subject") is not None)


def has_monolix_columns(columns: Sequence[str]) -> bool:
    return any(key(column).startswith(("indwres", "indivpred", "indpredm")) for column in columns)
