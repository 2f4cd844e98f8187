"""The formula terms. Each is one file that defines a `Basis`, which is listed in `BASES`."""

from typing import Any

from .basis import Basis
from .bs import BSplines
from .fourier import Harmonics
from .lags import Lags
from .ns import NaturalSplines
from .poly import Polynomials

BASES: dict[str, type[Basis]] = {
    basis.name: basis for basis in (Polynomials, Lags, BSplines, NaturalSplines, Harmonics)
}


def basis_of(function: Any) -> type[Basis] | None:
    """The basis that a function in a formula stands for, under whatever name."""
    for basis in BASES.values():
        if any(function is known for known in basis.functions):
            return basis
    return None
