"""A small simulated fit with known residuals, and ways to write it."""

import numpy as np
import polars as pl

from ruvcheck.app.fits import read as read_study
from ruvcheck.tables.options import ReadOptions

TIMES = (0.0, 1.0, 2.0, 4.0, 8.0, 12.0)
ADD, PROP = 0.2, 0.1


def read(source, **options):
    return read_study(source, ReadOptions(**options))


def only(source, **options):
    (endpoint,) = read(source, **options).endpoints
    return endpoint


def records(n_subjects=8, seed=1):
    """A dose and five samples for each subject, under a combined2 error model, as NONMEM would table them."""
    rng = np.random.default_rng(seed)
    time = np.tile(TIMES, n_subjects)
    dose = time == 0
    eta = np.repeat(rng.normal(0, 0.25, n_subjects), len(TIMES))
    pred = 20 * np.exp(-0.2 * time)
    ipred = pred * np.exp(eta)
    z = rng.normal(size=len(time))
    dv = np.where(dose, 0, ipred + z * np.hypot(ADD, PROP * ipred))
    columns = {
        "ID": np.repeat(np.arange(1, n_subjects + 1), len(TIMES)),
        "TIME": time,
        "AMT": 100.0 * dose,
        "EVID": 1 * dose,
        "MDV": 1 * dose,
        "WT": np.repeat(60.5 + 3 * np.arange(n_subjects), len(TIMES)),
        "ETA1": eta,
        "IPRED": ipred,
        "IWRES": np.where(dose, -9.9, z),
        "DV": dv,
        "PRED": pred,
        "RES": np.where(dose, 0, dv - pred),
        "WRES": np.where(dose, 0, (dv - pred) / (0.3 * pred)),
    }
    return pl.DataFrame(columns)


def observations(n_subjects=8, seed=1):
    return records(n_subjects, seed).filter(MDV=0).select("ID", "TIME", "DV", "PRED", "IPRED", "IWRES")


Z = observations()["IWRES"].to_numpy()


def changed(frame, column, rows, value):
    return frame.with_columns(frame[column].clone().scatter(rows, value))


def nonmem_text(
    frame, *, separator=" ", number="11.4E", title=True, labels=True, page=None, page_title=False
):
    heading = ["TABLE NO.  1"] * title
    names = [" " + separator.join(f"{name:11}" for name in frame.columns)] * labels
    lines = heading + names
    for place, row in enumerate(frame.rows()):
        if page and place and place % page == 0:
            lines += heading * page_title + names
        lines.append(" " + separator.join(format(float(value), number) for value in row))
    return "\n".join(lines) + "\n"


def written(folder, text, name="sdtab1", encoding="utf-8"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
    return path


def assert_is_the_fit(endpoint, tolerance=1e-3):
    expected = observations()
    assert endpoint.subject.tolist() == (expected["ID"] - 1).to_list()
    for name in ("TIME", "DV", "PRED", "IPRED"):
        np.testing.assert_allclose(getattr(endpoint, name.lower()), expected[name], atol=tolerance)
    np.testing.assert_allclose(endpoint.z, Z, atol=tolerance)


def said(study, words):
    """Whether any note or caution of the study or of its endpoints holds the words."""
    holders = (study, *study.endpoints)
    return any(words in text for h in holders for text in (*h.notes, *(c.message for c in h.cautions)))
