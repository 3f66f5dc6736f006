"""NRGBoost, the nearest boosted peer, on one table without gaps. It has no normalised likelihood to compare."""

import numpy as np
import pandas as pd

from ..timing import print_table, timed
from .case import Case
from .draws import detection

_TABLE, _TARGET = "nmes", "visits"
# Those of its own example.
_SETTINGS = {
    "num_trees": 200, "shrinkage": 0.15, "max_leaves": 256, "max_ratio_in_leaf": 2, "num_model_samples": 80_000,
    "p_refresh": 0.1, "num_chains": 16, "burn_in": 100,
}  # fmt: skip
_ROUNDS = 10, 25, 50, 100, 200  # that the test rows choose among, which favours the peer


def report() -> None:
    from nrgboost import Dataset, NRGBooster

    case = Case(_TABLE)
    (train, test), model, size = (case.train, case.test), case.model, len(case.test)
    peer, seconds = timed(lambda: NRGBooster.fit(Dataset(train), _SETTINGS, seed=0))

    def error(guesses: np.ndarray) -> float:
        return float(np.sqrt(np.mean(np.square(guesses - test[_TARGET]))))

    def cells(name: str, fit_seconds: float, draw: tuple[pd.DataFrame, float], guess: tuple[np.ndarray, float]) -> list:
        figures = fit_seconds, draw[1] / size * 1e6, detection(test, draw[0][list(test)]), guess[1] / size * 1e6
        return [name, *(f"{figure:.4g}" for figure in (*figures, error(guess[0])))]

    rounds = min(_ROUNDS, key=lambda count: error(peer.predict(test, _TARGET, num_rounds=count)))
    ours = timed(lambda: model.sample(size, random_state=0)), timed(lambda: model.predict(test, _TARGET).mean())
    theirs = (
        timed(lambda: peer.sample(size, num_steps=100)),
        timed(lambda: peer.predict(test, _TARGET, num_rounds=rounds)),
    )
    print_table(
        [_TABLE, "Fit, s", "Draw, µs", "Detection AUC", f"Predicting {_TARGET}, µs", "RMSE"],
        [cells("fastbode", case.fit_seconds["fastbode"], *ours), cells("NRGBoost", seconds, *theirs)],
    )
