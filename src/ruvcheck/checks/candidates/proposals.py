"""The candidates that an endpoint's error model could give way to, each with starting values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ruvcheck.checks.candidates import splits
from ruvcheck.core import tuning
from ruvcheck.core.arrays import Floats
from ruvcheck.core.cure import FORM_TERMS, Cure, bounds_of
from ruvcheck.core.error_model import TERMS, ErrorModel
from ruvcheck.core.study import Study
from ruvcheck.inference.cured import SIZE
from ruvcheck.inference.marginal import Optimum, Rows
from ruvcheck.stats.error_fits import fit_to_errors, with_both_terms

FORMS = {"additive": "additive", "proportional": "proportional", "combined": "combined2", "power": "power"}
_FIRST_DF, _FIRST_SUBJECT_SD, _FIRST_CORRELATION = 8.0, 0.2, 0.25


class Proposal(NamedTuple):
    name: str
    cure: Cure
    df: int
    """Its parameters, less those that it replaces."""
    tries: float = 1
    """How many alike ones it was picked from."""
    nested: bool = True
    """Whether it has the present model as a special case."""
    one_sided: bool = True
    """Whether half of all correct models can gain nothing by it."""


@dataclass(frozen=True)
class Proposer:
    """`base` is the present model at its best, whose SD has `own_terms` estimated parameters."""

    study: Study
    rows: Rows
    base: Optimum
    own_terms: int
    by: str | None

    def __call__(self, name: str) -> list[Proposal]:
        """None where the model has that feature already, or the data rule it out. Of several, one will do."""
        others: dict[str, Callable[[], Iterator[Proposal]]] = {
            "transform": self._transform,
            "time": self._time,
            "group": self._group,
            "subject": self._subject,
            "student_t": self._student_t,
            "ar1": self._ar1,
        }
        return list(self._form(name) if name in FORMS else others[name]())

    @cached_property
    def _measured(self) -> tuple[Floats, Floats, Floats]:
        """For the uncensored rows as measured: the observation, its prediction and its squared error."""
        predicted, plain = self.rows.predicted, self.rows.plain
        y, seen = predicted.part.endpoint.measured(plain.y[predicted.row]), ~plain.censored[predicted.row]
        factor = np.broadcast_to(predicted.part.factor(self.cure), plain.y.shape)[predicted.row]
        square = self.rows.mean((y - predicted.level) ** 2, self.base) / factor**2
        return y[seen], self.rows.mean(np.abs(predicted.level), self.base)[seen], square[seen]

    @cached_property
    def cure(self) -> Cure:
        return self.base.cure.without(SIZE)

    @cached_property
    def _forms(self) -> dict[str, dict[str, float]]:
        _, level, square = self._measured
        level, square = level[level > 0], square[level > 0]
        if len(level) < 3 or not square.any():
            return {}
        errors: list[ErrorModel] = [
            with_both_terms(fit.error, level) for fit in fit_to_errors(level, square, 8.0)
        ]
        return {error.form: {term: getattr(error, term) for term in TERMS[error.form]} for error in errors}

    def _with_form(self, name: str, cure: Cure, form: str, values: dict[str, float]) -> Proposal:
        df = (
            len(FORM_TERMS[form])
            - self.own_terms
            + ("lambda" in cure.values)
            - ("lambda" in self.cure.values)
        )
        present = self.cure.form or ""
        nested = name in FORMS and (present, form) in (
            ("additive", "combined2"),
            ("proportional", "combined2"),
            ("additive", "power"),
            ("proportional", "power"),
        )
        one_sided = df <= 0 or (nested and form == "combined2")
        return Proposal(name, cure.with_form(form, values), df, nested=nested, one_sided=one_sided)

    def _form(self, name: str) -> Iterator[Proposal]:
        if (form := FORMS[name]) == self.cure.form or form not in self._forms:
            return
        proposal, endpoint = (
            self._with_form(name, self.cure, form, self._forms[form]),
            self.rows.predicted.part.endpoint,
        )
        if self.own_terms or proposal.df < 2:
            yield proposal
            return
        # Where nothing was estimated, every form can gain by its size alone, and each is one more try.
        yield proposal._replace(tries=tuning.FIXED_TRIES)
        error = endpoint.error
        as_measured = endpoint.transform.identity and not (endpoint.logged or self.cure.scale)
        if error and error.form.startswith(name) and as_measured and error.power is None:
            yield Proposal(name, self.cure.with_values({SIZE: 1.0}), 1, one_sided=False)

    def _transform(self) -> Iterator[Proposal]:
        if not self._forms or self.cure.scale == "boxcox":
            return
        endpoint, cure = self.rows.predicted.part.endpoint, self.cure
        is_log = cure.scale == "log" if cure.scale else endpoint.on_log_scale
        is_measured = cure.scale == "none" if cure.scale else endpoint.transform.identity and not is_log
        ways = []
        if not is_measured:
            ways += [
                (replace(cure, scale="none"), form, self._forms[form])
                for form in ("proportional", "combined2")
            ]
        y, level, _ = self._measured
        if (y > 0).all() and (level > 0).all():
            if not is_log:
                ways.append((replace(cure, scale="log"), "proportional", self._forms["proportional"]))
            sd, power = self._forms["power"].values()
            box_cox = replace(cure, scale="boxcox").with_values({"lambda": 1 - power})
            ways.append((box_cox, "constant", {"sd": sd}))
        yield from (self._with_form("transform", *way)._replace(tries=len(ways)) for way in ways)

    def _time(self) -> Iterator[Proposal]:
        part = self.rows.predicted.part
        if self.cure.cut or not (cuts := splits.cuts(part)):
            return
        found = list(
            splits.screened(self.rows, self.base, (part.early(cut).astype(np.int64) for cut in cuts))
        )
        best = int(np.argmax([gain for gain, _ in found]))
        cure = replace(self.base.cure, cut=cuts[best]).with_values(
            {"early_ratio": max(float(found[best][1][0]), 2 * bounds_of("early_ratio")[0])}
        )
        # Neighbouring cuts share most of their rows, and so are less than a try each.
        yield Proposal("time", cure, 1, len(cuts) ** 0.85, one_sided=False)

    def _group(self) -> Iterator[Proposal]:
        part = self.rows.predicted.part
        if self.cure.grouping or not (groupings := splits.groupings(self.study, part, self.by)):
            return
        found = list(splits.screened(self.rows, self.base, map(part.group, groupings)))
        best = int(np.argmax([gain - 2 * len(ratios) for gain, ratios in found]))
        terms = groupings[best].terms
        ratios = dict.fromkeys(terms, 1.0) | dict(zip(terms, found[best][1].tolist(), strict=False))
        cure = replace(self.base.cure, grouping=groupings[best]).with_values(ratios)
        yield Proposal("group", cure, len(terms), len(groupings), one_sided=False)

    def _subject(self) -> Iterator[Proposal]:
        if "subject_sd" not in self.cure.values and np.bincount(self.rows.lane).max() > 1:
            yield Proposal("subject", self.base.cure.with_values({"subject_sd": _FIRST_SUBJECT_SD}), 1)

    def _student_t(self) -> Iterator[Proposal]:
        if "t_df" not in self.cure.values and self.rows.predicted.part.endpoint.t_df is None:
            yield Proposal("student_t", self.base.cure.with_values({"t_df": _FIRST_DF}), 1)

    def _ar1(self) -> Iterator[Proposal]:
        part = self.rows.predicted.part
        if "half_life" in self.cure.values or "time" not in part.clocks or part.endpoint.correlated:
            return
        gaps = np.sort(part.earlier[0][np.isfinite(part.earlier[0])])
        if len(gaps) >= 10:
            half_life = float(gaps[len(gaps) // 3] / -np.log2(_FIRST_CORRELATION))
            yield Proposal("ar1", self.base.cure.with_values({"half_life": half_life}), 1)
