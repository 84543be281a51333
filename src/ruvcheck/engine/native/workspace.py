"""The block of memory in which compiled code keeps all its state."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ruvcheck.core.arrays import Floats, Ints
from ruvcheck.engine.native.values import REAL, REALS, WHOLE, WHOLES

_KINDS = {float: REAL, int: WHOLE, Floats: REALS, Ints: WHOLES}


class Field(NamedTuple):
    kind: str
    offset: int
    """In words of 8 bytes."""
    size: int | None
    """The length of an array that lies inside the workspace. Other arrays are held by address."""


class Workspace:
    """Places the annotated fields of a class, except those that are `constants` of the compiled code."""

    def __init__(self, described: type, constants: Mapping[str, float], sizes: Mapping[str, int]) -> None:
        self.constants = constants
        self.fields: dict[str, Field] = {}
        self.words = 0
        for name, annotation in described.__annotations__.items():
            if name not in constants:
                self.fields[name] = Field(_KINDS[annotation], self.words, sizes.get(name))
                self.words += sizes.get(name, 1)

    def allocate(self, values: Mapping[str, Any]) -> Floats:
        """A zeroed workspace with these values. The caller keeps arrays alive while it is in use."""
        memory = np.zeros(self.words)
        whole = memory.view(np.int64)
        for name, value in values.items():
            kind, offset, _ = self.fields[name]
            if kind in (REALS, WHOLES):
                if value.dtype != (np.float64 if kind == REALS else np.int64) or not value.flags.c_contiguous:
                    raise TypeError(f"{name} is not a contiguous array of {kind}")
                whole[offset] = value.ctypes.data
            else:
                (memory if kind == REAL else whole)[offset] = value
        return memory
