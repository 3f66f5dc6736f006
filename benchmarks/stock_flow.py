"""A neural spline flow from zuko: 4 transforms with 64 x 64 conditioners, stopped early on held-out rows."""

import copy
import time

import numpy as np
import torch
import zuko

TIME_LIMIT = 40.0  # seconds
SOFTNESS = 1.5
PATIENCE = 20  # epochs
LONGEST_EPOCH = 50_000  # rows
RATE = 5e-3  # it halves when progress stalls, and falls to 0 as the time runs out


class Flow:
    def __init__(self, rows: np.ndarray, time_limit: float = TIME_LIMIT) -> None:
        torch.manual_seed(0)
        self.centre, self.scale = rows.mean(0), rows.std(0)
        z, n_held = self._standardise(rows), min(3000, len(rows) // 5)
        self.flow = zuko.flows.NSF(rows.shape[1], transforms=4, hidden_features=(64, 64))
        optimiser = torch.optim.Adam(self.flow.parameters(), RATE)
        start, losses, ceiling, best = time.perf_counter(), [], 1.0, self.flow.state_dict()
        while time.perf_counter() - start < time_limit and len(losses) - np.argmin([*losses, np.inf]) <= PATIENCE:
            left = 1 - (time.perf_counter() - start) / time_limit
            ceiling *= 0.5 if losses and (len(losses) - np.argmin(losses)) % 6 == 0 else 1.0
            optimiser.param_groups[0]["lr"] = RATE * min(ceiling, 1.5 * left)
            for batch in z[n_held:][torch.randperm(len(z) - n_held)[:LONGEST_EPOCH]].split(
                256 if len(z) > 5000 else 128
            ):
                optimiser.zero_grad()
                (-self.flow().log_prob(batch).mean()).backward()
                torch.nn.utils.clip_grad_norm_(self.flow.parameters(), 5.0)
                optimiser.step()
            with torch.no_grad():
                losses.append(float(-self.flow().log_prob(z[:n_held]).mean()))
            if losses[-1] == min(losses):
                best = copy.deepcopy(self.flow.state_dict())
        self.flow.load_state_dict(best)

    def _standardise(self, rows: np.ndarray) -> torch.Tensor:
        """The splines cover only [-5, 5], so heavy tails are first drawn in."""
        return torch.as_tensor(SOFTNESS * np.arcsinh((rows - self.centre) / self.scale / SOFTNESS), dtype=torch.float32)

    @torch.no_grad()
    def logpdf(self, rows: np.ndarray) -> np.ndarray:
        parts = [self.flow().log_prob(part) for part in self._standardise(rows).split(1024)]
        stretch = np.hypot(self.scale, (rows - self.centre) / SOFTNESS)
        return torch.cat(parts).double().numpy() - np.log(stretch).sum(1)

    @torch.no_grad()
    def rvs(self, size: int) -> np.ndarray:
        return SOFTNESS * np.sinh(self.flow().sample((size,)).numpy() / SOFTNESS) * self.scale + self.centre
