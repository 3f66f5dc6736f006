"""A section is the named arrays of one part of a model. These take them out, trusting nothing."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Section: TypeAlias = dict[str, NDArray[Any]]
Sections: TypeAlias = dict[str, Section]


class NewerFileError(ValueError):
    """The file is sound, but needs a later fastbode. The message follows the file's name."""


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def require_sections(sections: Sections, *titles: str) -> None:
    for title in titles:
        require(title in sections, f"it has no section {title!r}")


def take(section: Section, name: str, dtype: str, *shape: int | None) -> NDArray[Any]:
    """An array of this type and shape. None allows any length, and the type "|S" any width."""
    require(name in section, f"it has no array {name!r}")
    array = section[name]
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    found = "|S" if array.dtype.kind == "S" else array.dtype.str
    require(fits and found == dtype, f"{name!r} has the wrong type or shape")
    return array


def take_counts(section: Section, name: str, length: int | None, low: int, high: int) -> list[int]:
    counts = take(section, name, "<i8", length)
    require(((low <= counts) & (counts <= high)).all(), f"{name!r} must be from {low} to {high:,}")
    return counts.tolist()


def take_words(section: Section, name: str, known: Sequence[str], *shape: int | None) -> list[str]:
    words = [word.decode("ascii") for word in take(section, name, "|S", *shape).ravel().tolist()]
    for word in words:
        if word not in known:
            raise NewerFileError(f"has the {name} {word[:40]!r}, which this fastbode does not know: upgrade fastbode")
    return words


def take_parts(section: Section, name: str, dtype: str, shapes: Sequence[tuple[int, ...]]) -> list[NDArray[Any]]:
    """The finite arrays that `joined` laid end to end. They cannot overlap, so they cost what the file does."""
    ends = list(itertools.accumulate(map(math.prod, shapes), initial=0))
    whole = take(section, name, dtype, ends[-1])
    require(np.isfinite(whole).all(), f"{name!r} holds NaN or inf")
    return [whole[a:b].reshape(shape) for (a, b), shape in zip(itertools.pairwise(ends), shapes, strict=True)]


def joined(parts: Sequence[Any], dtype: str) -> NDArray[Any]:
    return np.concatenate([np.empty(0, dtype), *(np.asarray(part, dtype).ravel() for part in parts)], dtype=dtype)
