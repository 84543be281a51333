"""What a Monolix project file says about its data, its results and its error models."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ruvcheck.core.error_model import TERMS, ErrorModel
from ruvcheck.core.errors import InputError
from ruvcheck.tables.formats import files, limits

_FORMS = {
    "constant": "additive",
    "proportional": "proportional",
    "combined1": "combined1",
    "combined2": "combined2",
}
_TRANSFORMS = {"normal": "none", "lognormal": "log", "logitnormal": "logit"}
_TOKEN = re.compile(r"""'[^'\n]*'|"[^"\n]*"|;.*|[{}(),=\n]|[^'";{}(),=\n]+""")


@dataclass(frozen=True)
class Project:
    path: Path
    sections: Mapping[str, Mapping[str, str]]
    """The `name = value` lines under each heading, such as FILEINFO or CONTENT."""

    def _path(self, value: str) -> Path:
        return self.path.parent / _unquoted(fields(value).get("path", value)).replace("\\", "/")

    @property
    def result_folders(self) -> list[Path]:
        """Where the results may be, the likeliest first. A project that was moved keeps its old paths."""
        if self.path.parent.name == ".Internals":
            return [self.path.parent.parent]
        exported = self.sections.get("SETTINGS", {}).get("exportpath")
        named = [self._path(exported), self.path.parent / self._path(exported).name] if exported else []
        return [*named, self.path.with_suffix("")]

    @property
    def data_files(self) -> list[Path]:
        if (file := self.sections.get("FILEINFO", {}).get("file")) is None:
            return []
        path, folder = self._path(file), self.path.parent
        above = [folder.parent, folder.parent.parent] if folder.name == ".Internals" else []
        return [path, *(place / path.name for place in (folder, *above))]

    @property
    def header(self) -> list[str]:
        return [_unquoted(name) for name in _items(self.sections.get("FILEINFO", {}).get("header", ""))]

    def columns(self, use: str) -> list[str]:
        """The data set's columns that have a use, such as "identifier" or "covariate"."""
        content = self.sections.get("CONTENT", {})
        return [name for name, value in content.items() if fields(value).get("use", "").lower() == use]

    @property
    def observations(self) -> dict[str, dict[str, str]]:
        """The definition of each continuous observation model."""
        every = {name: fields(value) for name, value in self.sections.get("LONGITUDINAL", {}).items()}
        return {name: definition for name, definition in every.items() if "errormodel" in definition}

    def error_model(self, name: str, estimates: Mapping[str, float]) -> ErrorModel | None:
        """An observation's fitted error model, or None if it has no named form or an estimate is absent."""
        with suppress(KeyError, ValueError):
            definition = self.observations[name]
            kind, _, arguments = definition["errormodel"].partition("(")
            values = [self._value(argument, estimates) for argument in _items("(" + arguments)]
            form = _FORMS[kind.strip().lower().removesuffix("c")]
            if form == "proportional" and len(values) == 2:
                form = "power"
            return ErrorModel(
                form,
                **dict(zip((*TERMS[form], "power"), values, strict=False)),
                transform=_TRANSFORMS[definition.get("distribution", "normal").lower()],
                transform_bounds=(float(definition.get("min", 0)), float(definition.get("max", 1))),
                of_transformed=True,
            )
        return None

    def _value(self, name: str, estimates: Mapping[str, float]) -> float:
        start = fields(self.sections.get("PARAMETER", {}).get(name, ""))
        if name not in estimates and start.get("method", "").upper() == "FIXED":
            return float(start["value"])
        return estimates[name] if name in estimates else float(name)


def read_project(path: Path) -> Project:
    sections: dict[str, dict[str, str]] = {}
    current: dict[str, str] = {}
    for line in _split(files.read_text(path, limits.PROJECT_BYTES), "\n"):
        if heading := re.fullmatch(r"[<\[]([A-Z_]+)[>\]]", line):
            current = sections.setdefault(heading[1], {})
        elif "=" in line:
            name, _, value = line.partition("=")
            current[_unquoted(name)] = value.strip()
    if not sections:
        raise InputError("is not a Monolix project of 2016 or later: give its results folder instead")
    return Project(path, sections)


def fields(value: str) -> dict[str, str]:
    """The parts of `{use=observation, name={a, b}}`, by their names in lower case."""
    pairs = (item.partition("=") for item in _items(value))
    return {name.strip().lower(): text.strip() for name, equals, text in pairs if equals}


def _items(value: str) -> list[str]:
    return _split(value[1:-1], ",") if value.startswith(("{", "(")) else []


def _split(text: str, separator: str) -> list[str]:
    """The pieces between separators that stand outside brackets and quotes, without comments."""
    pieces: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(text):
        depth = max(0, depth + (token in ("{", "(")) - (token in ("}", ")")))
        if token == separator and depth == 0:
            pieces.append([])
        elif not token.startswith(";"):
            pieces[-1].append(token)
    return [piece for tokens in pieces if (piece := "".join(tokens).strip())]


def _unquoted(text: str) -> str:
    return text.strip().strip("'\"")
