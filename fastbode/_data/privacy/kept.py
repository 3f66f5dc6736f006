"""The columns and levels that a model keeps: its codec and rows without the others, and the notice of those."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastbode_kernels.layout import Doubles

from ..codec import UNSEEN, Codec
from ..learning import RARE, Learnt, nothing_left, notice
from ..resolution.recording import Recording
from ..rows.census import Census


class Kept(NamedTuple):
    """The columns are those of the codec that was learnt."""

    columns: list[int]
    recordings: list[Recording]  # of those columns
    levels: dict[int, NDArray[np.bool_]]  # of each category among them
    lacking: list[int]  # the columns that lost an exact value

    def codec(self, learnt: Codec) -> Codec:
        fields = list(learnt.all_fields)
        for column, place in enumerate(learnt.places):
            if column not in self.columns:
                fields[place] = None
            elif column in self.levels and (field := fields[place]):
                fields[place] = dataclasses.replace(field, levels=field.levels[self.levels[column]])
        return dataclasses.replace(learnt, all_fields=tuple(fields))

    def recoded(self, rows: Doubles) -> Doubles:
        """It may change `rows`."""
        for column, is_kept in self.levels.items():
            if not is_kept.all():
                codes, is_level = np.where(is_kept, is_kept.cumsum() - 1, UNSEEN), rows[:, column] >= 0
                rows[is_level, column] = codes[rows[is_level, column].astype(np.intp)]
        return rows if len(self.columns) == rows.shape[1] else rows[:, self.columns]

    def census(self, census: Census) -> tuple[Census, list[float]]:
        """Also each column's share of rows with a level that is not kept."""
        masks = [(column, self.levels.get(column, np.zeros(0, bool))) for column in self.columns]
        levels = [census.levels[column][is_kept] for column, is_kept in masks]
        counts = [census.counts[column][is_kept] for column, is_kept in masks]
        withheld = [float(census.levels[column][~is_kept].sum()) for column, is_kept in masks]
        gaps, lowest, highest = (each[self.columns] for each in census[:3])
        return Census(gaps, lowest, highest, levels, counts, census.log_weight), withheld

    def notice(self, learnt: Learnt, census: Census) -> str:
        """It refuses a table with nothing left."""
        codec, count = learnt.codec, learnt.policy.min_count
        reasons = learnt.reasons | {place: RARE for i, place in enumerate(codec.places) if i not in self.columns}
        if not self.columns:
            raise nothing_left(codec, reasons, count)
        lost = {column: np.count_nonzero(census.counts[column][~own]) for column, own in self.levels.items()}
        rare = [f"{n:,} level(s) of {codec.label(column)}" for column, n in lost.items() if n]
        rare += [f"the rare exact values of {codec.label(column)}" for column in self.lacking]
        return notice(codec, reasons, rare, count)
