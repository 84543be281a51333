"""A suggested error model as text to paste into each fitting program."""

from ruvcheck.core.error_model import TERMS, ErrorModel
from ruvcheck.core.study import Endpoint, Study
from ruvcheck.programs.monolix import cure as monolix
from ruvcheck.programs.nlmixr2 import cure as nlmixr2
from ruvcheck.programs.nonmem.cures import generic as nonmem


def code_by_program(study: Study, endpoint: Endpoint, error: ErrorModel) -> dict[str, str]:
    values = {term: f"{getattr(error, term):g}" for term in TERMS[error.form]}
    for_nonmem = (
        study.nonmem_code(endpoint, error)
        if study.nonmem_code
        else nonmem.error_code(error, values, endpoint.on_log_scale)
    )
    if endpoint.on_log_scale and error.form == "proportional":
        form, values = "exponential", {"add_sd": values["prop_sd"]}
    else:
        form = error.form
    return {
        "NONMEM": for_nonmem,
        "Monolix": monolix.error_code(form, values),
        "nlmixr2": nlmixr2.error_code(form, values, error.t_df),
    }
