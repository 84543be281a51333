"""Checks return values, and only the report has words for them."""

import ast
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from verdicts.linear import residuals

import ruvcheck
from ruvcheck.core.records import Remark
from ruvcheck.report.alarms import alarms_beyond_verdict
from ruvcheck.report.documents.methods import paragraph

SOURCE = Path(ruvcheck.__file__).parent


def nodes(folder):
    return [
        node for path in (SOURCE / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]


def texts(among):
    return [node for node in among if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def test_checks_hold_no_sentence_but_in_errors():
    every = nodes("checks")
    errors = [part for node in every if isinstance(node, ast.Raise) for part in ast.walk(node)]
    exempt = {*errors, *(node.value for node in every if isinstance(node, ast.Expr))}
    sentences = [n.value for n in texts(every) if n not in exempt and re.search(r"\w \w+\.( |$)", n.value)]
    assert not sentences


def test_every_kind_of_fact_has_words():
    place_of_kind = {"Fact.of": 0, "ledger.skip": 1}
    kinds = {
        text.value
        for node in nodes("checks")
        if isinstance(node, ast.Call) and (place := place_of_kind.get(ast.unparse(node.func))) is not None
        for text in texts(ast.walk(node.args[place]))
    }
    assert len(kinds) > 50
    assert kinds <= {text.value for text in texts(nodes("report/wording"))}


@pytest.mark.parametrize(("offset", "sd", "expected"), [(0, 1, False), (1, 1, True), (0, 1.6, False)])
def test_an_offset_puts_the_structural_model_first(offset, sd, expected):
    result = residuals(np.random.default_rng(0).normal(offset, sd, 400))
    assert result.structure_first is expected
    assert any("structural model first" in step for step in result.next_steps) is expected


@pytest.mark.parametrize(("source", "individual"), [("column IWRES", True), ("column CWRES", False)])
def test_an_older_result_still_tells_individual_residuals(tmp_path, source, individual):
    stored = json.loads(Path(__file__).with_name("result-schema-1.json").read_text())
    stored["endpoints"][0] |= {"residual_source": source, "reference": "bound"}
    (path := tmp_path / "old.json").write_text(json.dumps(stored))
    result = ruvcheck.load(path)
    assert ("individual prediction" in paragraph(result, result.endpoints[0])) is individual


@pytest.mark.parametrize(("status", "beyond"), [("alarm", ["d"]), ("findings", ["c", "d"])])
def test_alarms_that_a_verdict_leaves_out(status, beyond):
    kinds = {"a": "no_dose", "b": "estimation", "c": "residual_scale", "d": "missing_residuals"}
    cautions = tuple(Remark(kind=kind, message="", brief=brief) for brief, kind in kinds.items())
    assert alarms_beyond_verdict(replace(residuals([0.4]), status=status, cautions=cautions)) == beyond
