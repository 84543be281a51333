"""What is timed."""

from dataclasses import dataclass, field

ALL_SIZES, TO_1E5 = (10**3, 10**5, 10**6), (10**3, 10**5)
_REPLAY_SIZES = (10**3, 10**4, 10**5)
_OUTPUTS = ("html", "pdf", "docx", "json", "export")
_ERROR = "omega=TRUTH.omega, error=TRUTH.error"


@dataclass(frozen=True)
class Job:
    name: str
    inputs: tuple[str, ...] = ("table.tab",)
    options: dict[str, object] = field(default_factory=dict)
    sizes: tuple[int, ...] = ALL_SIZES
    reference: str = "table"
    """Checked on each run, so that a failed replay is not timed as a fast one."""
    call: str | None = None
    """For what only the library can do: an expression that gives the result."""
    at_most: float | None = None
    """The target, as a multiple of the baseline's time."""
    most_mib: float | None = None
    verb: str | None = None

    def words(self) -> list[str]:
        options = [word for name, value in self.options.items() for word in (f"--{name}", str(value))]
        return [*["compare"] * (len(self.inputs) > 1), *filter(None, [self.verb]), *self.inputs, *options]

    def script(self) -> str:
        keywords = {name: value for name, value in self.options.items() if name not in _OUTPUTS}
        outputs = {name: value for name, value in self.options.items() if name in _OUTPUTS}
        call = f"ruvcheck.diagnose({self.inputs[0]!r}, **{keywords!r})"
        if len(self.inputs) > 1:
            call = f"ruvcheck.compare(*{self.inputs!r}).results[0]"
        if self.verb:
            call = f"ruvcheck.{self.verb}({self.inputs[0]!r}).after"
        lines = ["import ruvcheck"]
        lines += ["from ruvcheck.app.demo import TRUTH"] * ("TRUTH" in (self.call or ""))
        lines += [f"import {name}" for name in ("polars", "pandas") if f"{name}." in (self.call or "")]
        lines += [f"result = {self.call or call}", "print('Reference:', result.endpoints[0].reference)"]
        lines += [f"import ruvcheck.report; ruvcheck.report.write(result, **{outputs!r})"] * bool(outputs)
        return "\n".join(lines)


def _replay_of(name: str, predict: str) -> Job:
    call = f"ruvcheck.diagnose('table.tab', model=ruvcheck.Model({predict}, {_ERROR}))"
    return Job(name, sizes=_REPLAY_SIZES, reference="replay", call=call)


_VERDICT, _HTML, _RUN = "verdict with all checks", "HTML report", "NONMEM run with replay, closed form"
TARGETS = (
    Job(_VERDICT, sizes=(10**3,), at_most=1.05),
    Job(_VERDICT, sizes=(10**6,), at_most=0.4, most_mib=700),
    Job(_HTML, options={"html": "out.html"}, sizes=(10**3,), at_most=1.6),
    Job(_HTML, options={"html": "out.html"}, sizes=(10**5,), at_most=1.6),
    Job(_RUN, ("run",), sizes=(10**3,), reference="replay", at_most=3.0),
    Job(_RUN + " and a cause", ("misfit-run",), sizes=(10**3,), reference="replay", at_most=3.0),
    Job(
        "refit, all candidates", ("misfit-run",), sizes=(10**3,), reference="replay", at_most=20, verb="refit"
    ),
)
FEATURES = (
    Job(_VERDICT, sizes=(10**5,)),
    Job("reader: gzip", ("table.tab.gz",)),
    Job("reader: CSV", ("fit.csv",)),
    Job("reader: Parquet", ("fit.parquet",)),
    Job("reader: Excel", ("fit.xlsx",), sizes=TO_1E5),
    Job("reader: SAS transport", ("fit.xpt",)),
    Job("reader: R data frame", ("fit.rds",)),
    Job("reader: Monolix predictions", ("predictions.txt",)),
    Job("reader: NONMEM run, no replay", ("run",), {"reference": "table"}, TO_1E5),
    Job(
        "reader: polars frame", ("fit.parquet",), call="ruvcheck.diagnose(polars.read_parquet('fit.parquet'))"
    ),
    Job(
        "reader: pandas frame", ("fit.parquet",), call="ruvcheck.diagnose(pandas.read_parquet('fit.parquet'))"
    ),
    Job("reference: bound", options={"reference": "bound"}, reference="bound"),
    Job("reference: unit", options={"reference": "unit"}, reference="unit"),
    Job("reference: 5 draws", ("draws.csv",), {"draw": "DRAW"}, TO_1E5, "draws"),
    Job("replay: 20 simulated tables", ("simulations.csv",), {"replicate": "REP"}, TO_1E5, "replay"),
    Job("replay: NONMEM run, closed form", ("run",), sizes=_REPLAY_SIZES[1:], reference="replay"),
    Job(
        "replay: NONMEM run, differential equations",
        ("ode-run",),
        sizes=_REPLAY_SIZES[:2],
        reference="replay",
    ),
    *(
        Job(
            f"replay: {name} effects, with occasions",
            (f"{name}/run1.mod",),
            sizes=(3000,),
            reference="replay",
        )
        for name in ("transit-17", "saturable-11", "saturable-26", "saturable-153")
    ),
    _replay_of("replay: Python function", "TRUTH.predict"),
    _replay_of(
        "replay: Compartments", "ruvcheck.Compartments(cl=3, v=30, ka=1.2, effects=('cl', 'v', 'ka'))"
    ),
    Job("check: groups", options={"by": "STUDY"}),
    Job("check: custom weights", options={"weights": "WT"}),
    Job("check: limit of quantification", options={"lloq": 0.1}),
    Job("check: findings and a suggestion", ("misfit.tab",)),
    Job("check: compare two runs", ("misfit.tab", "table.tab")),
    Job("output: JSON", options={"json": "out.json"}),
    Job("output: HTML", options={"html": "out.html"}, sizes=(10**6,)),
    Job("output: PDF", options={"pdf": "out.pdf"}, sizes=TO_1E5),
    Job("output: Word", options={"docx": "out.docx"}, sizes=TO_1E5),
    Job("output: export", options={"export": "out"}, sizes=TO_1E5),
)
