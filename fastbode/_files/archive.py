"""A checksummed zip of plain arrays, grouped in sections. docs/file-format.md describes it."""

import contextlib
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from . import format1, format2
from .atomic import PathLike, atomic_write
from .sections import NewerFileError, Section, Sections, require, take, take_words

FORMAT_VERSION = 3
MAX_FILE_BYTES = 1 << 30
# We do not compress, but a user may. Fitted numbers shrink less than twofold, and a run of zeros a thousandfold.
MAX_EXPANSION, ALWAYS_UNPACKED_BYTES = 16, 64 << 20
_HEADER_BYTES = 1024  # more than the zip's and NumPy's headers take for one array


def checksum(arrays: Section) -> NDArray[np.uint8]:
    digest = hashlib.sha256()
    for name in sorted(arrays.keys() - {"checksum"}):
        digest.update(json.dumps([name, arrays[name].dtype.str, arrays[name].shape]).encode())
        digest.update(arrays[name].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def write(path: PathLike, kind: str, sections: Sections) -> None:
    arrays: dict[str, Any] = {"format_version": np.array(FORMAT_VERSION, "<i8"), "kind": np.array(kind, "S")}
    arrays |= {f"{title}/{name}": array for title, section in sections.items() for name, array in section.items()}
    if sum(array.nbytes + _HEADER_BYTES for array in arrays.values()) > MAX_FILE_BYTES:
        raise ValueError("the model is larger than the 1 GiB that a model file may hold")
    with atomic_write(path) as file:
        np.savez(file, checksum=checksum(arrays), **arrays)


@contextlib.contextmanager
def read(path: PathLike, kinds: Sequence[str]) -> Iterator[tuple[str, Sections]]:
    """Yield a file's kind and its sections, in today's format. An error in the block is blamed on the file."""
    with open(os.fspath(path), "rb") as file:
        try:
            yield _contents(file, kinds)
        except NewerFileError as error:
            raise ValueError(f"{os.fspath(path)} {error}") from None
        except Exception as error:  # a damaged archive makes zipfile, zlib and NumPy raise many kinds
            raise ValueError(f"{os.fspath(path)} is not a fastbode model, or is damaged: {error!s:.500}") from error


def _contents(file: BinaryIO, kinds: Sequence[str]) -> tuple[str, Sections]:
    size = os.fstat(file.fileno()).st_size
    require(size > 0, "it is empty, or not a regular file")
    require(size <= MAX_FILE_BYTES, "it is larger than the limit of 1 GiB")
    with zipfile.ZipFile(file) as archive:
        _check_sizes(archive.infolist(), size)
        version = int(take(_arrays(archive, ["format_version"]), "format_version", "<i8"))
        if version > FORMAT_VERSION:
            raise NewerFileError(
                f"has format version {version}, and this fastbode reads up to {FORMAT_VERSION}: upgrade fastbode"
            )
        require(version >= 1, f"it has format version {version}")
        if version == 1:
            require(format1.KIND in kinds, f"it holds a {format1.KIND} model")
            return format1.KIND, format1.migrate(_arrays(archive, [*format1.ARRAYS, "checksum"]))
        arrays = _arrays(archive, [name[:-4] for name in archive.namelist() if name.endswith(".npy")])
    stored = take(arrays, "checksum", "|u1", None)
    require(np.array_equal(stored, checksum(arrays)), "its checksum does not match its contents")
    sections: Sections = {}
    for key, array in arrays.items():
        title, _, name = key.rpartition("/")
        sections.setdefault(title, {})[name] = array
    kind = take_words(sections.pop(""), "kind", kinds)[0]
    return kind, format2.migrate(sections) if version == 2 else sections


def _check_sizes(members: list[zipfile.ZipInfo], size: int) -> None:
    unpacked = sum(member.file_size for member in members)
    require(unpacked <= MAX_FILE_BYTES, "its arrays are larger than the limit of 1 GiB")
    require(sum(member.compress_size for member in members) <= size, "its members overlap")
    require(len({member.filename for member in members}) == len(members), "two of its members have one name")
    require(
        unpacked <= max(ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * size),
        f"its {size:,} bytes would unpack to {unpacked:,}; if you trust it, zip it again without compression",
    )


def _arrays(archive: zipfile.ZipFile, names: Sequence[str]) -> Section:
    present = set(archive.namelist())
    return {name: _array(archive, name) for name in names if f"{name}.npy" in present}


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """Unlike numpy.load, this never allocates what a header merely claims."""
    member = archive.getinfo(f"{name}.npy")
    # With any other method, zipfile unpacks a whole block before it looks at the size that we asked for.
    is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(is_bounded, f"{name!r} is compressed by a method other than deflate")
    with archive.open(member) as stream:
        content = stream.read(member.file_size)
    header = io.BytesIO(content[:_HEADER_BYTES])
    require(np.lib.format.read_magic(header) == (1, 0), f"{name!r} has an unknown header")
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
    require(dtype.kind in "biufS", f"{name!r} has the wrong type or shape")
    return np.frombuffer(content, dtype, offset=header.tell()).reshape(shape, order="F" if is_fortran else "C")
