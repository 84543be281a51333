"""One fit, saved and typed in the many ways that people do."""

import bz2
import gzip
import io
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from readers.tables import Z, assert_is_the_fit, nonmem_text, observations, only, read, records, said, written

from ruvcheck.app.fits import find_fits
from ruvcheck.core.errors import InputError
from ruvcheck.tables.formats import cells, limits
from ruvcheck.tables.formats.files import read_text

CSV = observations().write_csv(float_precision=6)
HEADER, BODY = CSV.split("\n", 1)
SEMICOLONS = CSV.replace(",", ";")
TEXTS = {
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "decimal commas in quotes": observations().write_csv(quote_style="always").replace(".", ","),
    "tabs with decimal commas": CSV.replace(",", "\t").replace(".", ","),
    "blanks": CSV.replace(",", "   "),
    "pipes": CSV.replace(",", " | "),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "doubled line ends": CSV.replace("\n", "\r\r\n"),
    "lower case": HEADER.lower() + "\n" + BODY,
    "units in names": CSV.replace("TIME", "Time (h)").replace("DV", "DV [µg/L]"),
    "units row": f"{HEADER}\n,h,mg/L,mg/L,mg/L,\n{BODY}",
    "title": f"Run 12, final model\nSaved by,me\n\n{CSV}",
    "separator line": "sep=;\n" + SEMICOLONS,
    "group names above": ",,observed,predicted,predicted,\n" + CSV,
    "commented header": "#" + CSV,
    "comments": f"# made by a script\n{CSV}# the end\n",
    "empty rows": CSV.replace("\n3,", "\n\n,,,,,\n3,") + "\n\n",
    "trailing separators": CSV.replace("\n", ",\n"),
    "trailing separators under the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header repeated": CSV.replace("\n5,1.0", f"\n{HEADER}\n5,1.0"),
    "totals": CSV + "Mean,5.4,9.1,9,9,0.1\nSD,4,6,6,6,1\n",
    "typographic minus": CSV.replace("-", "−"),
    "negatives in brackets": re.sub(r"-([\d.]+)", r"(\1)", CSV),
    "row names of R": observations().to_pandas().to_csv(sep=" ", index_label=False),
    "row names of R with commas": HEADER + "".join(f'\n"{n}",{line}' for n, line in enumerate(BODY.split())),
    "row names of pandas": observations().to_pandas().to_csv(),
    "each line in quotes": "".join(f'"{line}"\n' for line in CSV.splitlines()),
}


@pytest.mark.parametrize("way", TEXTS)
def test_text_as_people_save_it(tmp_path, way):
    endpoint = only(written(tmp_path, TEXTS[way], "fit.csv"))
    assert_is_the_fit(endpoint, 1e-6)
    assert endpoint.excluded == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    text = observations().with_columns(SITE=pl.lit("Zürich, Süd")).write_csv()
    path = written(tmp_path, text.replace("\n", "\r\n"), "fit.csv", encoding)
    assert read(path).table["SITE"][0] == "Zürich, Süd"
    assert read_text(path) == text


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_grouped_numbers_keep_their_value(hundredths, marks):
    typed = [f"{n / 100:,.2f}".translate(str.maketrans(",.", marks)) for n in hundredths]
    assert cells.tidy(pl.DataFrame({"x": typed}))["x"].to_list() == [n / 100 for n in hundredths]


def test_a_comma_that_could_mean_either_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"'1,234'.*decimals or thousands"):
        read(written(tmp_path, "ID;IWRES\n1;1,234\n2;-2,345\n"))


def test_true_numbers_among_decimal_commas_are_not_thousands():
    assert (
        cells.tidy(pl.DataFrame({"x": ["0,5", "2,25", "1.234", "0.75"], "y": ["0,1"] * 4}))["x"][2] == 1.234
    )


def test_totals_are_reported_and_a_dog_named_max_stays(tmp_path):
    assert said(read(written(tmp_path, TEXTS["totals"])), "2 rows (Mean, SD)")
    assert read(written(tmp_path, "Animal,IWRES\nRex,0.5\nMax,1.5\n")).subjects.to_list() == ["Rex", "Max"]


def test_ids_stay_text(tmp_path):
    labels = ["001", "1", "A-01", "1053#1", "1.1", "1.10", "1E5", "12345678901234567890"]
    text = "Patient No,IWRES\n" + "".join(f"{label},0.5\n" for label in labels)
    assert read(written(tmp_path, text)).subjects.to_list() == labels
    assert (
        read(written(tmp_path, text.replace("Patient No", "who")), subject="WHO").subjects.to_list() == labels
    )


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def grid(frame):
    return [frame.columns, *frame.rows()]


WRITERS = {
    "parquet": lambda path: observations().write_parquet(path),
    "arrow": lambda path: observations().write_ipc(path),
    "gzip": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
    "bzip2": lambda path: path.write_bytes(bz2.compress(CSV.encode())),
    "zip": lambda path: path.write_bytes(zipped(fit=CSV, readme="Notes", ranef="ID,eta\n1,0.1\n")),
    "workbook": lambda path: workbook(path, notes=[["Run 12"]], fit=[["Title"], [], *grid(observations())]),
    "NONMEM table in a workbook": lambda path: workbook(
        path, fit=[["TABLE NO.  1"], *grid(records().drop("EVID", "MDV", "AMT"))]
    ),
    "NONMEM table in one column": lambda path: workbook(
        path, fit=[[line] for line in nonmem_text(records()).splitlines()]
    ),
    "xport": lambda path: __import__("pyreadstat").write_xport(records().to_pandas(), str(path)),
    "rds": lambda path: __import__("rdata").write_rds(path, observations().cast(pl.Float64).to_pandas()),
    "rdata": lambda path: __import__("rdata").write_rda(
        path, {"n": np.ones(1), "fit": observations().cast(pl.Float64).to_pandas()}
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_formats_are_told_by_content(tmp_path, kind):
    path = tmp_path / "fit [1].dat"
    WRITERS[kind](path)
    assert_is_the_fit(only(path))
    assert find_fits(tmp_path) == [path]


@pytest.mark.parametrize("kind", ["parquet", "arrow", "gzip", "zip", "workbook", "xport", "rds"])
def test_a_damaged_file_gets_one_line(tmp_path, kind):
    path = tmp_path / "fit.dat"
    WRITERS[kind](path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=r"^\S*fit\.dat: [^\n]*$"):
        read(path)


def test_a_workbook_keeps_every_digit_and_asks_which_sheet(tmp_path):
    tiny = observations().with_columns(pl.col("DV", "IPRED") * 1e-9)
    path = workbook(tmp_path / "fits.xlsx", first=grid(observations(seed=2)), second=grid(tiny))
    with pytest.raises(InputError, match=r"first, second.*--sheet"):
        read(path)
    np.testing.assert_allclose(only(path, sheet="Second").ipred, tiny["IPRED"], rtol=1e-12)


def test_cdisc_names():
    frame = records().drop("RES", "WRES").rename({"ID": "USUBJID", "TIME": "AFRLT", "DV": "AVAL"})
    study = read(frame.with_columns(BLQFL=pl.lit("N"), ALLOQ=0.01, PARAMCD=pl.lit("DRUG")))
    assert_is_the_fit(study.endpoints[0])
    assert (study.endpoints[0].name, set(study.endpoints[0].limit)) == ("DRUG", {0.01})


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    WRITERS["xport"](tmp_path / "fit.xpt")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=re.escape('pip install "ruvcheck[sas]"')):
        read(tmp_path / "fit.xpt")


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_pandas,
        lambda frame: frame.to_dict(as_series=False),
        lambda frame: frame.to_pandas().set_index(["ID", "TIME"]),
        lambda frame: frame.to_pandas().convert_dtypes(),
        lambda frame: frame.to_pandas().astype({"ID": "category", "DV": object}),
        lambda frame: frame.with_columns(
            pl.col("ID").cast(pl.String).cast(pl.Categorical), nested=pl.lit([1])
        ),
    ],
)
def test_frames(convert):
    assert_is_the_fit(only(convert(observations())), 1e-12)


def test_missing_values_of_pandas_are_counted():
    frame = pd.DataFrame({"ID": [1, 1, 2], "IWRES": pd.array([0.5, None, 1.5], dtype="Float64")})
    assert only(frame).excluded == {"non-finite": 1}


def test_limits_are_checked_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", 100_000)
    bomb = b"ID,IWRES\n" + b"1,1\n" * 1_000_000
    for packed in (gzip.compress(bomb), zipped(fit=bomb), zipped(**{"[Content_Types].xml": bomb})):
        with pytest.raises(InputError, match=r"unpacked, .* over the limit"):
            read(written(tmp_path, packed))
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 4,096 MiB"):
        read(tmp_path / "huge")
    wide = ",".join(f"c{place}" for place in range(limits.COLUMNS + 1))
    with pytest.raises(InputError, match="20,001 columns"):
        read(written(tmp_path, f"{wide}\n{'1,' * limits.COLUMNS}1\n"))


def test_a_stray_cell_far_away_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD900000"] = "ID", 1
    book.save(tmp_path / "fit.xlsx")
    with zipfile.ZipFile(tmp_path / "fit.xlsx") as saved:
        undeclared = {name: re.sub(rb"<dimension[^>]*>", b"", saved.read(name)) for name in saved.namelist()}
    for path in tmp_path / "fit.xlsx", written(tmp_path, zipped(**undeclared)):
        with pytest.raises(InputError, match="XFD900000"):
            read(path)


@given(st.lists(st.tuples(st.integers(0, 700), st.binary(max_size=3)), min_size=1, max_size=4), st.booleans())
def test_any_edit_gives_a_study_or_an_input_error(tmp_path_factory, edits, as_nonmem):
    data = (nonmem_text(records(2)) if as_nonmem else CSV[:700]).encode()
    for place, new in edits:
        data = data[:place] + new + data[place + 1 :]
    try:
        endpoint = only(written(tmp_path_factory.getbasetemp(), data, "edited"))
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 0 < np.isfinite(endpoint.z).sum() <= len(Z)


@pytest.mark.parametrize("word", ["€", "Ж", "é", "η₁"])
@pytest.mark.parametrize("n_rows", [1, 40])
def test_valid_utf8_is_never_read_as_another_encoding(tmp_path, word, n_rows):
    text = observations().head(n_rows).with_columns(pl.col(pl.Float64).round(2), S=pl.lit(word)).write_csv()
    assert read_text(written(tmp_path, text)) == text


def test_utf16_without_its_mark_is_named(tmp_path):
    with pytest.raises(InputError, match="no byte-order mark"):
        read(written(tmp_path, CSV, encoding="utf-16-le"))


def test_a_pandas_series_indexed_by_subject():
    np.testing.assert_array_equal(only(observations().to_pandas().set_index("ID")["IWRES"]).z, Z)
