"""Is the residual error model of a population PK/PD fit right, where is it wrong, and what next?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ruvcheck.core.errors import InputError
from ruvcheck.core.version import __version__

if TYPE_CHECKING:
    from ruvcheck.app.api import diagnose, load
    from ruvcheck.app.batches.coordinator import batch
    from ruvcheck.app.comparison.judging import compare
    from ruvcheck.app.refitting import refit
    from ruvcheck.core.error_model import ErrorModel
    from ruvcheck.programs.python.compartments import Compartments
    from ruvcheck.programs.python.user import Model
    from ruvcheck.report.batch_result import Batch
    from ruvcheck.report.comparison_result import Comparison
    from ruvcheck.report.refit_result import Refit
    from ruvcheck.report.result import EndpointResult, Result

# Loaded on first use, so that the command starts without what it does not need.
_HOMES = {
    "Batch": "report.batch_result",
    "Comparison": "report.comparison_result",
    "Compartments": "programs.python.compartments",
    "EndpointResult": "report.result",
    "ErrorModel": "core.error_model",
    "Model": "programs.python.user",
    "Refit": "report.refit_result",
    "Result": "report.result",
    "batch": "app.batches.coordinator",
    "compare": "app.comparison.judging",
    "diagnose": "app.api",
    "load": "app.api",
    "refit": "app.refitting",
}
__all__ = [
    "Batch",
    "Comparison",
    "Compartments",
    "EndpointResult",
    "ErrorModel",
    "InputError",
    "Model",
    "Refit",
    "Result",
    "__version__",
    "batch",
    "compare",
    "diagnose",
    "load",
    "refit",
]


def __getattr__(name: str) -> Any:
    if name == "demo":
        return import_module("ruvcheck.app.demo")
    if name not in _HOMES:
        raise AttributeError(f"module 'ruvcheck' has no attribute {name!r}")
    return getattr(import_module(f"ruvcheck.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
