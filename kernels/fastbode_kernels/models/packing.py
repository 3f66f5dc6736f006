"""A model's arrays, end to end in one buffer.

One array is cheap to pass, can enter a `prange` loop as nested tuples cannot, and fits SciPy's `void *`. The
buffer is a header of 8-byte words, then the sections. Each section ends in zeros, so a vector may overrun it.
"""

import hashlib
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import layout
from ..layout import Doubles, Ensemble, Floats, Integers, Model

WIDTH = 8  # lanes in a vector. Fixed, so that a pickled buffer suits any processor.
OVERRUN = 64  # how far, in float32 values, a load or a store may pass the end of a row
FORMAT = 0x66_62_6F_64_65_01  # a caller's cached machine code can outlive the layout that it was built for
TABLE_FORMAT = 0x66_62_74_62_6C_04

# Words of the header. From LEVELS to TABLES, each is where a section starts.
(
    STAMP, LENGTH, DIM, N_COMPONENTS, N_NETWORKS, N_BLOCKS, TALLEST, WIDEST, SCRATCH,
    LEVELS, LIMITS, COMPONENTS, MEANS, FACTORS, BLOCKS, NETWORKS, GAINS, WIDTHS, WEIGHTS, COLUMNS, TABLES,
    CHECKSUM,
) = range(22)  # fmt: skip
RECORDS = TABLES  # a table model has only this section and WEIGHTS, which `table.layout` describes
# Entries of LEVELS. ENVELOPE bounds the capped tilt, and ACCEPTANCE is 0 where rejection is hopeless.
CEILING, LOG_Z, ENVELOPE, ACCEPTANCE = range(4)
FIRST_WHITENER = 3  # in a block, after LOG_PEAK, INVERSE_DF and POWER

_LINE = 8  # words in a cache line
_ABSENT = -1e308  # the LOG_PEAK of a lane that holds no component


class Packed(NamedTuple):
    """What `fastbode.embed.pack` returns."""

    dim: int
    memory: Integers

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_words, (self.memory.tobytes(),)


class PackedTable(NamedTuple):
    """The same for a table model. With a Numba type of its own, a caller compiles only the model that it is given."""

    dim: int
    memory: Integers

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_words, (self.memory.tobytes(),)


_KINDS = {FORMAT: Packed, TABLE_FORMAT: PackedTable}


def _checksum(words: Integers) -> int:
    digest = hashlib.sha256(words[:CHECKSUM].data)
    digest.update(words[CHECKSUM + 1 :].data)
    return int.from_bytes(digest.digest()[:8], "little", signed=True)


def _from_words(content: bytes | memoryview) -> Any:
    """A read-only copy that starts on a cache line. Kernels trust every size and offset in it."""
    words = np.frombuffer(content, np.int64)
    if len(words) <= CHECKSUM or words[STAMP] not in _KINDS or words[CHECKSUM] != _checksum(words):
        raise ValueError("this packed density is damaged, or from another version of fastbode: pack it again")
    room = np.empty(len(words) + _LINE, np.int64)
    memory = room[-(room.ctypes.data // 8) % _LINE :][: len(words)]
    memory[:] = words
    memory.flags.writeable = False
    return _KINDS[words[STAMP]](int(memory[DIM]), memory)


def _padded(array: NDArray[Any], overrun: int = OVERRUN) -> Integers:
    words = np.zeros(-(-(array.nbytes + 4 * overrun) // (8 * _LINE)) * _LINE, np.int64)
    words.view(array.dtype)[: array.size] = array.ravel()
    return words


def _blocks(base: layout.Base) -> Doubles:
    """[block, field, lane]: the components side by side, with the whiteners' entries as the later fields."""
    size = len(base.means)
    fields = np.c_[base.components[:, :FIRST_WHITENER], base.whiteners.reshape(size, -1)]
    fields = np.pad(fields, ((0, -size % WIDTH), (0, 0)))
    fields[size:, layout.LOG_PEAK] = _ABSENT
    return fields.reshape(-1, WIDTH, fields.shape[1]).transpose(0, 2, 1)


def _aligned(ensemble: Ensemble) -> Ensemble:
    """Start each network on a cache line: a vector that straddles two lines is two loads."""
    networks = ensemble.networks.copy()
    starts = networks[1:, layout.WEIGHT_START]
    parts = [_padded(part, 0).view(np.float32) for part in np.split(ensemble.weights, starts)]
    starts[:] = np.cumsum([len(part) for part in parts[:-1]])
    return ensemble._replace(networks=networks, weights=np.concatenate(parts))


def _joined(stamp: int, sizes: dict[int, int], arrays: dict[int, NDArray[Any]]) -> Any:
    """The keys are words of the header."""
    sections = [_padded(np.zeros(CHECKSUM + 1, np.int64), 0), *map(_padded, arrays.values())]
    *starts, length = itertools.accumulate(map(len, sections))
    words = np.concatenate(sections)
    words[[STAMP, LENGTH, *sizes, *arrays]] = (stamp, length, *sizes.values(), *starts)
    words[CHECKSUM] = _checksum(words)
    return _from_words(words.data)


def pack(model: Model, envelope: float, acceptance: float) -> Packed:
    base, ensemble = model.base, _aligned(model.ensemble)
    (n_components, dim), blocks = base.means.shape, _blocks(base)
    shapes = [
        ensemble.widths[start : start + n_layers + 1] + OVERRUN
        for start, n_layers in ensemble.networks[:, [layout.WIDTH_START, layout.N_LAYERS]]
    ]
    tallest, widest = max(map(sum, shapes), default=0), max(map(max, shapes), default=0)
    # In words. `mixture` and `ensemble` take turns in the same scratch.
    scratch = max(WIDTH * (2 * len(blocks) + dim), tallest + 2 * widest + 8)
    levels = np.array([model.ceiling, model.log_z, envelope, acceptance])
    arrays = (levels, model.limits, base.components, base.means, base.factors, blocks, *ensemble)
    sizes = (dim, n_components, len(shapes), len(blocks), tallest, widest, scratch)
    return _joined(FORMAT, dict(enumerate(sizes, DIM)), dict(enumerate(arrays, LEVELS)))


def table_sections(packed: PackedTable) -> tuple[Doubles, Floats]:
    """Views of the records and the weights."""
    records, weights = packed.memory[[RECORDS, WEIGHTS]]
    return packed.memory[records:weights].view(np.float64), packed.memory[weights:].view(np.float32)


def pack_table(dim: int, records: Doubles, weights: Floats, widest: int, lengths: list[int]) -> PackedTable:
    """`lengths` are those of the scratch arrays, besides a list of the `widest` layer's inputs."""
    scratch = sum(length + OVERRUN for length in [widest + 1, *lengths])
    return _joined(TABLE_FORMAT, {DIM: dim, WIDEST: widest + 1, SCRATCH: scratch}, {RECORDS: records, WEIGHTS: weights})
