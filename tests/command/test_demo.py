from dataclasses import replace

import numpy as np
import pytest

from ruvcheck.app import demo
from ruvcheck.core.error_model import TERMS


def neighbours(fit, factor):
    for name in ("typical", "omega"):
        for moved in np.where(np.eye(3), factor, 1) * getattr(fit, name):
            yield replace(fit, **{name: tuple(moved)})
    for term in TERMS[fit.error.form]:
        yield replace(fit, error=replace(fit.error, **{term: getattr(fit.error, term) * factor}))


@pytest.mark.parametrize("fit", [demo.FITTED, demo.REFITTED])
def test_the_stored_estimates_are_the_optimum(fit):
    study = demo.simulate()
    near = [
        other.modes(study).objective.sum() for factor in (0.98, 1.02) for other in neighbours(fit, factor)
    ]
    assert fit.modes(study).objective.sum() < min(near)


def test_replay_finds_the_missing_term_and_clears_the_refit(misfit, refit):
    endpoint = demo.judge(misfit).endpoint()
    assert endpoint.reference == "replay"
    assert ("variance_underestimated", 0) in [(f.kind, f.stratum) for f in endpoint.findings]
    assert "dominated" in [caution.kind for caution in endpoint.cautions]
    assert endpoint.suggestion.add_sd == pytest.approx(demo.TRUTH.error.add_sd, rel=0.25)
    assert endpoint.suggestion.prop_sd == pytest.approx(demo.TRUTH.error.prop_sd, rel=0.1)
    assert demo.judge(refit, demo.REFITTED).endpoint().status == "clear"


def test_the_demo_writes_its_report_and_its_next_command_works(run, here):
    lines = run("demo").out.splitlines()
    assert len(lines) <= 24 and "report.html" in lines[-2]
    assert "Demo study" in (here / "ruvcheck-demo/report.html").read_text(encoding="utf-8")
    assert "No evidence against" in run(*lines[-1].split()[1:]).text
