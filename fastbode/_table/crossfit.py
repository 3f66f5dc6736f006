"""Judge each row of a table by a model that learnt neither from it nor from the errors that resemble it."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles, Integers

from .._classifier.signed import without_negatives
from .._core import checks
from .._core.devices import open_table_device
from .._data.codec import Codec
from .._data.learning import learn
from .._data.rows.data import Units
from .._data.rows.sample import weighted
from .._data.rows.validation import beside
from .._data.schema import Schema
from . import api
from .answers import asking
from .answers.calibration import Calibration, calibrate
from .answers.landmarks import N_LANDMARKS
from .density import TableDensity, parts_of
from .fitting.settings import read_given
from .model import noise
from .screening import MOST_SUSPECT_SHARE, Ranges

_N_FOLDS, _FEWEST_ROWS = 3, 10
_FEWEST_SUSPECTS = 20  # rows that may share one error
_N_NEAREST = int(1.5 * MOST_SUSPECT_SHARE * N_LANDMARKS)  # more than a cluster of errors can claim
_COMMON_COPIES = 0.25  # of the rows. Where more have a copy, repeating is how the table is.


def _keys(rows: NDArray[Any], salt: int) -> noise.Keys:
    """From the rows' contents in 32 bits, so that a row keeps its fold in either precision."""
    with np.errstate(over="ignore"):
        return noise.children(noise.keys_of(rows.astype(np.float32).astype(np.float64)), salt)


def _ordinary_copies(keys: noise.Keys, most: int) -> NDArray[np.bool_]:
    """Copies that may vouch for their first row: those of a common row, or any in a table that is full of copies."""
    _, firsts, codes, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    is_ordinary = (counts[codes] > most) | ((counts[codes] > 1).mean() > _COMMON_COPIES)
    is_ordinary[firsts] = False
    return is_ordinary


class _Folds(NamedTuple):
    """A row's contents decide its fold, so copies share one. Rows that belong together are listed."""

    cuts: noise.Keys
    listed: noise.Keys  # ascending
    folds: Integers

    @classmethod
    def of(cls, keys: noise.Keys, units: Units | None) -> "_Folds":
        cuts = np.sort(keys)[len(keys) * np.arange(1, _N_FOLDS) // _N_FOLDS]
        if (
            units is None
            or len(sizes := np.unique(units.labels, return_counts=True)[1]) < 2 * _N_FOLDS
            or sizes.max() > len(units.labels) / _N_FOLDS
        ):
            return cls(cuts, keys[:0], np.empty(0, np.int64))
        listed, firsts = np.unique(keys[units.places], return_index=True)
        return cls(cuts, listed, np.unique(units.labels, return_inverse=True)[1][firsts] % _N_FOLDS)

    def __call__(self, keys: noise.Keys) -> Integers:
        found, is_listed = np.searchsorted(self.cuts, keys, "right"), np.isin(keys, self.listed)
        found[is_listed] = self.folds[np.searchsorted(self.listed, keys[is_listed])]
        return found


class CrossFit(NamedTuple):
    """Each fold's model judges the rows that it did not learn from."""

    codec: Codec  # of the whole table. A fold's model may withhold more.
    schema: Schema
    salt: int
    folds: _Folds
    ranges: Ranges
    densities: tuple[TableDensity, ...]
    calibration: Calibration  # of all the folds

    def pvalues(self, table: Any) -> Doubles:
        rows = asking.checked(self.schema, self.codec, self.codec.encode(table, "X")[0], "X")[0]
        folds, found = self.folds(_keys(rows, self.salt)), np.empty(len(rows))
        for fold, density in enumerate(self.densities):
            own = parts_of(density).codec.encode(table, "X")[0][folds == fold]
            found[folds == fold] = density._unusualness(own, self.calibration)
        return np.minimum(self.calibration.pvalues(found), self.ranges.ceilings(rows))


def cross_fit(
    table: Any, share: float, *, sample_weight: Any, groups: Any, validation: Any, **options: Any
) -> tuple[CrossFit, Doubles]:
    """With the rows' weights, none negative. `share` of the rows may be errors, and the rest is as for `fit`.

    Rows are left out by a weight of 0, so that all the folds' models read a table alike.
    """
    rng, placement = checks.generator(options["random_state"]), (options["device"], options["n_jobs"])
    effort = api.check_options(options["effort"], options["min_count"], *placement)
    table, sample_weight, groups = beside(table, sample_weight, groups)
    learnt = learn(table, options["kinds"], options["resolution"] is None, options["min_count"], sample_weight)
    prepare = partial(api.prepare, learnt, options["bounds"], options["resolution"], options["periods"], validation)
    whole = api.announced(prepare(sample_weight, groups, rng))
    codec, schema, rows = whole.codec, whole.schema, whole.codec.encode(table)[0]
    n_levels = learnt.codec.n_levels
    weights = without_negatives(learnt.rows, sample_weight, Schema.plain(len(n_levels)), n_levels=n_levels)
    weights = np.ones(len(rows)) if weights is None else weights
    counted, salt = np.flatnonzero(weights), checks.new_seed(rng)
    if len(counted) < _FEWEST_ROWS:
        raise ValueError(f"X has {len(counted)} sample(s), and cross-fitting needs at least {_FEWEST_ROWS}")
    rows = schema.wrapped(np.asarray(rows[counted], np.float64))
    most = int(min(max(share * len(rows), _FEWEST_SUSPECTS), MOST_SUSPECT_SHARE * len(rows)))
    keys, given = _keys(rows, salt), sorted(read_given(codec, options["given"]))
    ranges = Ranges.of(rows, codec.kinds, schema, given, most)
    is_gross = ranges.is_gross(rows)
    assign, is_ordinary = _Folds.of(keys, whole.units), _ordinary_copies(keys, most)
    folds, densities, judges = assign(keys), [], []
    units = np.arange(len(weights))
    if whole.units:
        units[counted[whole.units.places]] = -1 - np.unique(whole.units.labels, return_inverse=True)[1]
    sample = weighted(rows, weights[counted], units[counted])
    for fold in range(_N_FOLDS):
        own, is_learnt = weights.copy(), ~is_gross & ((folds != fold) | is_ordinary)
        for is_gap in np.isnan(rows[:, given]).T:  # a model refuses a given gap unless it has seen one
            is_learnt[np.flatnonzero(is_gap)[:1]] |= not (is_gap & is_learnt).any()
        own[counted] *= is_learnt
        densities.append(
            api.fit_prepared(
                prepare(own, groups, rng), options["given"], effort, *placement, rng, bool(options["verbose"])
            )
        )
        saved = parts_of(densities[-1])
        own = schema.wrapped(np.asarray(saved.codec.encode(table)[0][counted], np.float64))
        is_ranked = (folds == fold) & ~is_gross & ~(np.isnan(own) & ~saved.model.has_gaps).any(axis=1)
        judges.append((saved.model, sample._replace(rows=own).take(rng.permutation(np.flatnonzero(is_ranked)))))
    calibration = calibrate(judges, open_table_device(*placement), judges[0][1].take(slice(0)), _N_NEAREST)
    return CrossFit(codec, schema, salt, assign, ranges, tuple(densities), calibration), weights
