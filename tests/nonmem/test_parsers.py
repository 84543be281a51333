"""Control streams, initial values, data sets and code, as people write them and as nobody would."""

import contextlib
import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nonmem.made_up import CONTROL, ERROR, predicted, read, write_run

from ruvcheck.core.errors import InputError
from ruvcheck.programs.nonmem.language.parse import Dialect, parse_code
from ruvcheck.programs.nonmem.outputs import dataset, initials
from ruvcheck.programs.nonmem.outputs.control import Record, parse_control


def records_of(text, kind):
    return parse_control("$PROB\n" + text).all(kind)


@pytest.mark.parametrize(
    ("text", "values", "estimated"),
    [
        ("$THETA 1 (0,2) (0, 3, 9) (-INF 4 INF)", [1, 2, 3, 4], [1, 1, 1, 1]),
        ("$theta 1 FIX (2 FIXED) (0,3) FIX\n (4,4,4) ; (9)\n$THE .5D1", [1, 2, 3, 4, 5], [0, 0, 0, 0, 1]),
        ("$THETA (0,1)x2 (FIX 3)X1 NUMBERPOINTS=5 NOABORT", [1, 1, 3], [1, 1, 0]),
        ("$THETA NAMES(CL,V1) (0,1) 2\n$THETA KA=(0,3E0) $THETAP 9", [1, 2, 3], [1, 1, 1]),
        ("$THETA (0,,10) (0,-1.)", [math.nan, -1], [1, 1]),
    ],
)
def test_thetas(text, values, estimated):
    found = initials.thetas(records_of(text, "THETA"))[0]
    assert found.value == pytest.approx(values, nan_ok=True) and found.estimated.tolist() == estimated


@pytest.mark.parametrize(
    ("text", "triangle", "estimated"),
    [
        ("$OMEGA DIAGONAL(2) 0.1 FIX (0.2)", [0.1, 0, 0.2], [0, 0, 1]),
        ("$OMEGA (0.3 SD) 0.5 STANDARD FIX", [0.09, 0, 0.25], [1, 0, 0]),
        ("$OMEGA BLOCK (2) 0.1, 0.01, 0.2 FIX", [0.1, 0.01, 0.2], [0, 0, 0]),
        ("$OMEGA SD CORRELATION BLOCK(2) 2 0.5 3", [4, 3, 9], [1, 1, 1]),
        ("$OMEGA BLOCK(2) CHOLESKY 2 1 3", [4, 2, 10], [1, 1, 1]),
        ("$OMEGA BLOCK(2) VALUES(0.5,0.01) NAMES(ECL,EV)", [0.5, 0.01, 0.5], [1, 1, 1]),
        ("$OMEGA BLOCK(2)\nSD1= 0.1\nFIXV= 0 0.1", [0.1, 0, 0.1], [1, 0, 1]),
        ("$OMEGA BLOCK(1) 0.1\n$OMEGA BLOCK(1) SAME(2)", [0.1, 0, 0.1, 0, 0, 0.1], [1, 0, 1, 0, 0, 1]),
        ("$OMEGA (0.1)x2", [0.1, 0, 0.1], [1, 0, 1]),
    ],
)
def test_omegas(text, triangle, estimated):
    found = initials.covariance(records_of(text, "OMEGA"))
    lower = np.tril_indices(len(found.value))
    assert found.value[lower] == pytest.approx(triangle) and found.estimated[lower].tolist() == estimated


def data_set(tmp_path, labels, options, text):
    (tmp_path / "d.csv").write_text(text)
    control = parse_control(f"$PROB\n$INPUT {labels}\n$DATA d.csv {options}")
    return dataset.read_dataset(
        tmp_path / "d.csv", dataset.read_items(control.get("INPUT")), control.get("DATA"), True
    )


ROWS = "ID,DV,X\n1,10,1\n2,20,1.0\n3,30,2\n#,40,2\n5,50,ab\n"


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("IGNORE=@", [1, 2, 3, 5]),
        ("IGNORE='@' IGNORE=(X.EQ.1)", [2, 3, 5]),
        ("IGN @ IGN(X='ab') IGNORE (X.EQN.1)", [3]),
        ("IGNORE=@ IGNORE=(DV.GT.25, ID == 1)", [2]),
        ("IGNORE=@\nACCEPT=(DV<=10,\n X.EQ.ab)", [1, 5]),
        ("IGNORE=@ IGNORE=(X/=2)", [3]),
        ("IGNORE=I RECORDS=2", [1, 2]),
    ],
)
def test_ignore_and_accept_can_test_dropped_items_as_text_or_numbers(tmp_path, options, kept):
    assert data_set(tmp_path, "ID DV X=DROP", options, ROWS).column("ID").tolist() == kept


def test_separators_nulls_synonyms_and_derived_items(tmp_path):
    text = "# note\n 1  0 , 1D2,.,, 9\r\n\n1\t1\t\t2.5+1\t0\n1,2,.,3,1\n1,3\n"
    data = data_set(tmp_path, "id,TIME DOSE=AMT DV=CONC MDV", "", text.replace(".,, 9", ".,1, 9"))
    assert data.frame.select("AMT", "DOSE", "CONC", "EVID").rows() == [
        (100, 100, 0, 1),
        (0, 0, 25, 0),
        (0, 0, 3, 2),
        (0, 0, 0, 0),
    ]
    assert data.where(1) == "d.csv, line 4"


@pytest.mark.parametrize("text", ["ID;DV\n1;0,5\n;\n", '"ID","DV"\n"1","0.5"\n,\n'])
def test_a_data_set_that_a_spreadsheet_saved_again(tmp_path, text):
    assert data_set(tmp_path, "ID DV", "IGNORE=@", text).frame.select("ID", "DV").rows() == [(1, 0.5)]


@pytest.mark.parametrize(
    ("labels", "options", "text", "times"),
    [
        ("ID TIME", "", "1,8:30\n1,10\n2,23:15:36\n2,25:00", [0, 1.5, 0, 1.74]),
        ("ID DATE=DROP TIME", "", "1,12/31/99,23:00\n1,1/2/00,0:30", [0, 25.5]),
        ("ID DAT2=DROP TIME", "", "1,2024-02-28,8\n1,2024-03-01,9", [0, 49]),
        ("ID DATE=DROP TIME", "TRANSLATE=(TIME/24)", "1,1,8:00\n1,3,16:00", [0, 2.33]),
        ("ID TIME", "TRANSLATE=(TIME/24/4)", "1,8\n1,12", [0.3333, 0.5]),
    ],
)
def test_clock_times_and_dates(tmp_path, labels, options, text, times):
    assert data_set(tmp_path, labels, options, text).column("TIME") == pytest.approx(times)


def combined_with(inner):
    spelled = {"+": "+", "-": " - ", "*": "*"}
    return st.one_of(
        st.builds(
            lambda a, op, b: (f"{a[0]}{spelled[op]}{b[0]}", f"{a[1]}{op}{b[1]}"),
            inner,
            st.sampled_from("+-*"),
            inner,
        ),
        inner.map(lambda a: (f"-({a[0]})**2/4", f"-({a[1]})**2/4")),
        inner.map(lambda a: (f"Dsqrt(ABS({a[0]}))", f"abs({a[1]})**0.5")),
        st.builds(lambda a, b: (f"MAX({a[0]}, &\n {b[0]}, 1)", f"max({a[1]}, {b[1]}, 1)"), inner, inner),
    )


ATOMS = st.sampled_from(
    [("X", "1.5"), ("2", "2"), ("1/2", "1/2"), (".5D1", "5"), ("2**-X", "2**-1.5"), ("2**X**2", "2**2.25")]
)


@settings(max_examples=20)
@given(st.recursive(ATOMS, combined_with, max_leaves=8))
def test_arithmetic_is_pythons(expression):
    fortran, python = expression
    assert predicted(f"$PRED\nY = {fortran}", [{"X": 1.5}]) == pytest.approx([eval(python)])


def test_functions_and_logic():
    cases = {
        "MOD(-7, X*2)": -1,
        "INT(-X)": -1,
        "PHI(X)": 0.9331928,
        "GAMLN(X)": math.lgamma(1.5),
        "PLOG(-X)": math.log(2.8e-103),
        "LOG10(1000) + ATAN(1)": 3 + math.pi / 4,
        "0\nIF (1.EQ.X.OR..NOT.X.GE.2.AND.X/=3) Y = Y + 1": 1,
    }
    code = "\n".join(f"IF (N.EQ.{n}) THEN\nY = {text}\nENDIF" for n, text in enumerate(cases))
    assert predicted("$PRED\n" + code, [{"X": 1.5, "N": n} for n in range(len(cases))]) == pytest.approx(
        list(cases.values())
    )


@pytest.mark.parametrize(
    "code",
    [
        "Y = 1" + "+X" * 5000,
        "Y = " + "EXP(" * 5000 + "X" + ")" * 5000,
        "IF (X>0) THEN\n" * 500 + "ENDIF\n" * 500,
    ],
)
def test_nesting_is_limited(code):
    with pytest.raises(InputError, match="line 1 nests or chains more than the limit of 200"):
        parse_code(Record("PK", code, 1), Dialect())


def test_code_just_within_the_limit_is_evaluated():
    chain = "".join(f"ELSE IF (X.EQ.{n}) THEN\nY = {n} + EPS(1)\n" for n in range(1, 190))
    assert predicted(
        f"$PRED\nIF (X.EQ.0) THEN\nY = X{'+1' * 190}\n{chain}ENDIF", [{"X": 0}, {"X": 189}]
    ).tolist() == [190, 189]


WORDS = [
    *re.findall(r"\$?\w+|\S", CONTROL + ERROR),
    "IF (",
    ") THEN",
    "ELSE",
    "ENDIF",
    "DO WHILE (",
    "ENDDO",
    ".EQ.",
]
WORDS += [
    "\n",
    "\n",
    " ",
    "&",
    '"',
    "'",
    ";",
    "é",
    "\0",
    "9" * 30,
    "1E999",
    "BLOCK(",
    "SAME",
    "CALL ",
    "F_FLAG",
    "A(9)",
]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=12)


@settings(max_examples=300)
@given(TEXTS)
def test_any_text_is_parsed_or_refused_with_its_line(text):
    record = Record("OMEGA", text, 7)
    for parse in (
        lambda r: parse_code(r, Dialect()),
        dataset.read_items,
        lambda r: initials.covariance([r]),
        lambda r: initials.thetas([r]),
    ):
        try:
            parse(record)
        except InputError as error:
            assert re.search(r"line \d", str(error))


@settings(max_examples=120)
@given(
    st.sampled_from(["run1.lst"] * 4 + ["run1.ext", "study.csv", "sdtab1"]),
    st.randoms(use_true_random=False),
    TEXTS,
)
def test_a_damaged_run_gives_a_study_or_a_message(tmp_path_factory, records, name, random, text):
    path = write_run(tmp_path_factory.mktemp("run"), records.head(27))
    whole = path.with_name(name).read_text()
    at = random.randrange(len(whole))
    path.with_name(name).write_text(whole[:at] + text + whole[at + random.choice([0, 1, 5, 40]) :], "utf-8")
    with contextlib.suppress(InputError):
        study = read(path.with_suffix(".mod"))
        assert (study.model is None) == bool(study.no_replay)
