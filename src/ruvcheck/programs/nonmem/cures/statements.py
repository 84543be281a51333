"""A cure as abbreviated code.

NM-TRAN lets no random variable be set in a nested IF, or twice in one branch, so each statement has one
flat list of conditions. The plain Y comes first. It serves the records that are no observations, and shows
NM-TRAN, and our own reader, the model under the scale, the correlation and the t density.
"""

import re
import textwrap
from dataclasses import dataclass, field
from itertools import chain, count, groupby
from typing import NamedTuple

from ruvcheck.core.cure import Cure
from ruvcheck.core.errors import Unusable
from ruvcheck.ir.formula import plain_text, sd_formula
from ruvcheck.programs.nonmem.cures.site import (
    NEVER,
    REMARK,
    Conditions,
    Site,
    Statement,
    log_function,
    number,
)

MEANINGS = {
    "unit": "unit variance",
    "add_sd": "additive SD",
    "prop_sd": "proportional SD",
    "power": "power of the prediction",
    "sd": "residual SD",
    "lambda": "Box-Cox lambda",
    "early_ratio": "SD ratio of early samples",
    "ratio": "SD ratio",
    "subject_sd": "variance of the log SD",
    "half_life": "half-life of the correlation",
    "t_df": "degrees of freedom of t",
}
_TINY = "1E-30"
_WIDEST = 120


class Term(NamedTuple):
    """A parameter that the new code needs. Until it has a number, the code calls it by its `mark`."""

    kind: str
    mark: str
    term: str
    value: float

    @property
    def meaning(self) -> str:
        return MEANINGS.get(self.term) or f"SD {plain_text(self.term)}"


@dataclass
class Draft:
    """`tag` sets the new names of one endpoint apart from another's."""

    site: Site
    cure: Cure
    tag: int = 0
    terms: list[Term] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        site, cure, endpoint = self.site, self.cure, self.site.endpoint
        present = {0.0: "none", 1.0: "log"}.get(site.log_unit)
        self.scale = cure.scale if cure.scale != present else None
        self.correlated, self.censored = "half_life" in cure.values, bool(endpoint.censored.any())
        self.nu = (
            self._parameter("t_df") if "t_df" in cure.values else endpoint.t_df and number(endpoint.t_df)
        )
        if self.nu and self.censored:
            raise Unusable("t errors on censored rows need the t distribution function, which NM-TRAN lacks")
        self._statements, self.when = site.selection()
        self._write()
        self.lines = [line.replace("@", f"__{self.tag}") for line in _written_out(self._statements)]

    def _parameter(self, term: str, kind: str = "THETA") -> str:
        if not (found := next((one for one in self.terms if one.term == term), None)):
            mark = f"{kind}_{len(self.terms)}__{self.tag}"
            self.terms.append(found := Term(kind, mark, term, self.cure.values.get(term, 1.0)))
        return found.mark

    def _everywhere(self, *texts: str, under: Conditions = ()) -> None:
        self._statements += [(under, text) for text in texts]

    def _add(self, *texts: str, under: Conditions = ()) -> None:
        self._everywhere(*texts, under=(*self.when, *under))

    def _write(self) -> None:
        site = self.site
        if self.correlated:
            self._correlation()
        lines, self.f = site.prediction()
        factors = self._factors()
        for conditions, text in lines:
            self._add(text, under=conditions)
        self.w, self.z = site.name("W"), site.name("IWRES")
        self.noise = self._by_form(factors) if self.cure.form else self._by_own_error(factors)
        for conditions, text in site.flags() or [((), "F_FLAG = 0")] * bool(self.nu):
            self._add(text, under=conditions)
        self._add(f"Y = {self.f} + {self.noise}", f"{self.z} = 0")
        self.centre = self.f
        if self.scale:
            self.centre = "HF@"
            self._add(f"HF@ = {self._h(self.f if site.log_unit else self._size())}")
        self._measured_rows()
        if self.censored:
            self._censored_rows()
        if self.scale or self.nu or self.correlated:
            self._simulation()
        if self.correlated:
            self._memory()

    def _factors(self) -> str:
        cure, site, factors = self.cure, self.site, ""
        if cure.cut:
            lines, clock = site.clock(cure.cut)
            self._statements += lines
            self._everywhere("RTIME@ = 1")
            early = (f"{clock}.LT.{number(cure.cut.at)}",)
            self._everywhere(f"RTIME@ = {self._parameter('early_ratio')}", under=early)
            factors += "*RTIME@"
        if grouping := cure.grouping:
            item, levels = site.group_item(grouping), grouping.levels
            if item != grouping.column.upper():
                self._everywhere(
                    f"{REMARK}{item} stands for the column {plain_text(grouping.column)}".replace("@", " ")
                )
            if any(isinstance(level, str) for level in levels):
                codes = ", ".join(f"{code} for {plain_text(str(x))}" for code, x in enumerate(levels))
                self._everywhere(f"{REMARK}code {item} as {codes}".replace("@", " "))
                levels = tuple(range(len(levels)))
            relation, levels = ("GT", levels) if grouping.continuous else ("EQ", levels[1:])
            self._everywhere("RGROUP@ = 1")
            for level, term in zip(levels, grouping.terms, strict=True):
                test = f"{item}.{relation}.{number(float(level))}"
                self._everywhere(f"RGROUP@ = {self._parameter(term)}", under=(test,))
            factors += "*RGROUP@"
        if "subject_sd" in cure.values:
            factors += f"*EXP({self._parameter('subject_sd', 'ETA')})"
        return factors

    def _size(self) -> str:
        """The prediction as measured, and above 0: a dose record's may be 0, which has no logarithm."""
        ipred = self.site.endpoint.ipred
        if any(text.startswith("FPOS@") for _, text in self._statements):
            pass
        elif self.site.log_unit:
            self._add(f"FPOS@ = {self._measured(self.f)}")
        elif ipred is not None and (ipred < 0).any():
            self._add(f"FPOS@ = SQRT({self.f}**2 + {_TINY})")
        else:
            self._add(f"FPOS@ = {self.f}")
            self._add(f"FPOS@ = {_TINY}", under=(f"{self.f}.LT.{_TINY}",))
        return "FPOS@"

    def _by_form(self, factors: str) -> str:
        form, unit, ipred = self.cure.form or "", self.site.log_unit, self.site.endpoint.ipred
        logs = self.scale == "log" if self.scale else bool(unit)
        signed = form == "proportional" and ipred is not None and (ipred < 0).any()
        needs_size = signed or unit or self.scale or form in ("power", "combined1")
        unused = form == "constant" or (form == "proportional" and logs)
        f = self._size() if needs_size and not unused else self.f
        sd = sd_formula(form, self._parameter, f, logs).upper()
        if form != "constant" and self.scale == "boxcox":
            sd += f"*{f}**({self._parameter('lambda')} - 1)"
        if form != "constant" and not self.scale and unit not in (0, 1):
            sd += "/LOG(10.0)"
        self._add(f"{self.w} = {sd}{factors}")
        return f"{self.w}*{self._parameter('unit', 'EPS')}"

    def _by_own_error(self, factors: str) -> str:
        ways = self.site.own_error()
        has_unit = not ways[0].noise
        if (len(ways) > 1 or not has_unit) and any(self.w in words(way.sd) for way in ways):
            self.w = "SD@"
        for conditions, sd, noise in ways:
            if noise:
                self._add(
                    f"NOISE@ = {f'({noise})' if factors and ' ' in noise else noise}{factors}",
                    under=conditions,
                )
            if sd + factors != self.w:
                self._add(f"{self.w} = {sd}{factors}", under=conditions)
        return f"{self.w}*{self._parameter('unit', 'EPS')}" if has_unit else "NOISE@"

    def _measured(self, x: str) -> str:
        return {0.0: x, 1.0: f"EXP({x})"}.get(self.site.log_unit, f"(10**{x})")

    def _h(self, x: str) -> str:
        """From the scale of DV to that of the residuals."""
        if self.scale == "boxcox":
            return "({0}**{1} - 1)/{1}".format(self._measured(x), self._parameter("lambda"))
        return {None: x, "none": self._measured(x), "log": f"LOG({self._measured(x)})"}[self.scale]

    def _slope(self) -> str:
        """Of h, at DV."""
        y, unit = self._measured("DV"), self.site.log_unit
        lam = self._parameter("lambda") if self.scale == "boxcox" else ""
        if not unit:
            return f"DV**({lam} - 1)" if lam else "1/DV"
        return (f"{y}**{lam}" if lam else y if self.scale == "none" else "1") + "*LOG(10.0)" * (unit != 1)

    def _new_part(self, z: str) -> str:
        """Of a standardized residual, given the one before."""
        return f"({z} - RHO@*ZLAST@)/FRESH@" if self.correlated else z

    def _measured_rows(self) -> None:
        w, z, nu = self.w, self.z, self.nu
        rows = self.site.observed() + ("F_FLAG.EQ.0",) * self.censored
        if not (self.scale or nu or self.correlated):
            return self._add(f"{z} = (DV - {self.f})/{w}", under=(f"{w}.NE.0",))
        lines = [f"{z} = (DV - {self.f})/{w}"]
        error = f"{w}*RHO@*ZLAST@ + FRESH@*{self.noise}" if self.correlated else self.noise
        if self.scale:
            self._everywhere(f"{REMARK}residuals are on another scale, and SLOPE gives its Jacobian")
            rows += ("DV.GT.0",) * (not self.site.log_unit)
            lines = [f"HDV@ = {self._h('DV')}", f"SLOPE@ = {self._slope()}", f"{z} = (HDV@ - HF@)/{w}"]
        if nu:
            self._everywhere(f"{REMARK}-2 log of the t density, less LOG(2*PI) as for a normal error")
            scale = w + "*FRESH@" * self.correlated + "/SLOPE@" * bool(self.scale)
            variance = f"{w}**2" if scale == w else f"({scale})**2"
            square = f"({self._new_part(z)})**2" if self.correlated else f"{z}**2"
            lines += [
                f"NU@ = {nu}",
                "TPEAK@ = 2*GAMLN((NU@ + 1)/2) - 2*GAMLN(NU@/2) - LOG(NU@/2)",
                "F_FLAG = 2",
                f"Y = LOG({variance}) + (NU@ + 1)*LOG(1 + {square}/NU@) - TPEAK@",
            ]
        else:
            lines.append(
                f"Y = DV + (HF@ - HDV@ + {error})/SLOPE@" if self.scale else f"Y = {self.f} + {error}"
            )
        return self._add(*lines, under=rows)

    def _censored_rows(self) -> None:
        limit, flag = self.site.limit()
        limit = f"({limit})" if limit.startswith("-") else limit
        below = f"PHI({self._new_part(f'({self._h(limit)} - {self.centre})/{self.w}')}) + {_TINY}"
        rows = (*self.site.observed()[: bool(self.scale)], f"F_FLAG.EQ.{flag}")
        self._add(f"Y = {below}" if flag == 1 else f"Y = -2*LOG({below})", under=rows)

    def _simulation(self) -> None:
        under = ("ICALL.EQ.4", *self.when, *self.site.observed())
        draw = f"NOISE@/{self.w}" if self.noise == "NOISE@" else self._parameter("unit", "EPS")
        lines = []
        if nu := self.nu:
            self._everywhere(f"{REMARK}a normal draw is stretched into a close match of a t draw")
            lines = [f"NORMAL@ = {draw}", f"TAIL@ = EXP(NORMAL@**2*({nu} - 1.5)/({nu} - 1)**2) - 1"]
            draw = f"SQRT({nu}*TAIL@)*NORMAL@/ABS(NORMAL@)"
        lines.append(f"{self.z} = {'RHO@*ZLAST@ + FRESH@*' * self.correlated}{draw}")
        y = f"{self.centre} + {self.w}*{self.z}"
        if self.scale in ("boxcox", "none"):
            lam = self._parameter("lambda") if self.scale == "boxcox" else ""
            self._everywhere(*lines, f"DRAWN@ = 1 + {lam}*({y})" if lam else f"DRAWN@ = {y}", under=under)
            self._everywhere(f"DRAWN@ = {_TINY}", under=(*under, f"DRAWN@.LT.{_TINY}"))
            lines, y = [], f"DRAWN@**(1/{lam})" if lam else "DRAWN@"
        elif self.scale:
            y = f"EXP({y})"
        if self.scale and self.site.log_unit:
            y = f"{log_function(self.site.log_unit)}({y})"
        self._everywhere(*lines, f"Y = {y}", under=under)

    def _correlation(self) -> None:
        time = self.site.time()
        self._everywhere(f"{REMARK}each error is correlated with the subject's last, by RHO")
        self._remember(("NEWIND.NE.2",), "0", NEVER)
        self._everywhere("RHO@ = 0")
        rho = f"RHO@ = 0.5**(({time} - TLAST@)/{self._parameter('half_life')})"
        self._everywhere(rho, under=(f"{time}.GT.TLAST@",))
        self._everywhere("FRESH@ = SQRT(1 - RHO@**2)")

    def _memory(self) -> None:
        rows = (*self.when, *self.site.observed())
        self._remember(rows, self.z, self.site.time())
        if self.censored:
            self._everywhere(f"TLAST@ = {NEVER}", under=(*rows, "F_FLAG.NE.0"))

    def _remember(self, rows: Conditions, z: str, time: str) -> None:
        """A random variable keeps its value only where the code says so."""
        lines = [f"ZLAST@ = {z}", f"TLAST@ = {time}"]
        if rows:
            test = ".AND.".join(rows)
            lines = [f"IF ({test}) THEN", *(f"  {x}" for x in lines), "ELSE", "  ZLAST@ = ZLAST@", "ENDIF"]
        self._everywhere(*lines)


def _written_out(statements: list[Statement]) -> list[str]:
    lines = []
    for conditions, group in groupby(statements, key=lambda statement: statement[0]):
        texts, test = [text for _, text in group], f"IF ({'.AND.'.join(conditions)})"
        if not conditions:
            lines += texts
        elif len(texts) == 1:
            lines.append(f"{test} {texts[0]}")
        else:
            lines += [f"{test} THEN", *(f"  {text}" for text in texts), "ENDIF"]
    return lines


def named(lines: list[str], marks: dict[str, str], taken: set[str]) -> list[str]:
    """With the parameters that the marks stand for, and the plainest free name for each new variable."""
    names, taken = {name: name for name in taken} | marks, set(taken)

    def final(found: re.Match[str]) -> str:
        if found[0] not in names:
            options = chain([found[1]], (f"{found[1]}{n}" for n in count(2)))
            names[found[0]] = next(option for option in options if option not in taken)
            taken.add(names[found[0]])
        return names[found[0]]

    return [
        line if line.startswith(";") else _wrapped(re.sub(r"\b(\w+?)__\d+\b", final, line)) for line in lines
    ]


def _wrapped(line: str) -> str:
    return " &\n    ".join(textwrap.wrap(line, _WIDEST, break_long_words=False, break_on_hyphens=False))


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r";.*", "", text).upper()))


def estimation_needs(cure: Cure) -> list[str]:
    needs = ["LAPLACIAN"] * ("t_df" in cure.values)
    needs += ["INTERACTION"] * bool(needs or "subject_sd" in cure.values)
    return [f"; $ESTIMATION needs METHOD=COND {' '.join(needs)}."] * bool(needs)
