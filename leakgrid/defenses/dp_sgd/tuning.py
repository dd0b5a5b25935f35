"""The batch, the epochs and the learning rate that DP-SGD takes where they are not given.

They follow from the number of rows and the guarantee alone, so choosing them spends no privacy. The
constants were chosen on validation rows, and `studies/dp_sgd_sweep.py` sets them beside a sweep.

A guarantee is measured here by the mu of a Gaussian mechanism that gives it (Dong, Roth and Su, 2022). The
rows times mu are then the signal: how far the whole training's sum of gradients stands out of its noise.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakgrid.stats.gaussian import gaussian_epsilon
from leakgrid.stats.search import greatest

SIGNAL_PER_STEP, STEPS = 32, (250, 750)
NOISE_MULTIPLIER = 2
"""Less noise on smaller batches wastes privacy, and more on larger ones only takes longer."""
FEWEST_EPOCHS, MOST_EPOCHS, ROWS_SEEN = 10, (30, 50), 500_000
"""The most epochs lie in that range, and within it show the network so many rows."""
EPOCHS_AT_GIVEN_BATCH = (3, 100)
DRIFT, USUAL_SIGNAL, USUAL_WEIGHTS = 0.12, 2500, (1000, 100_000)
"""How far the noise moves each weight over the whole training, at that signal and in that range of sizes."""
HIGHEST_RATE = 0.02


@dataclass(frozen=True)
class Tuning:
    rows: int
    epsilon: float
    delta: float

    @cached_property
    def mu(self) -> float:
        return greatest(lambda mu: gaussian_epsilon(mu, self.delta) < min(self.epsilon, 100), 1e-4)

    @property
    def signal(self) -> float:
        return self.rows * self.mu

    @property
    def steps(self) -> float:
        return float(np.clip(self.signal / SIGNAL_PER_STEP, *STEPS))

    def epochs(self, batch_size: int | None = None) -> int:
        if batch_size:
            return round(np.clip(self.steps * batch_size / self.rows, *EPOCHS_AT_GIVEN_BATCH))
        most = np.clip(ROWS_SEEN / self.rows, *MOST_EPOCHS)
        return round(np.clip(NOISE_MULTIPLIER * self.mu * self.steps**0.5, FEWEST_EPOCHS, most))

    def batch_size(self, epochs: int) -> int:
        """Fewer epochs than usual are made up for in equal parts by fewer steps and by smaller batches."""
        steps = self.steps * min(1, epochs / self.epochs()) ** 0.5
        return math.ceil(self.rows / max(1, round(steps / epochs)))

    def learning_rate(self, steps: int, weights: int) -> float:
        """For Adam. Its steps are mostly noise, each as long as the rate, so they add up as a random walk."""
        drift = DRIFT * np.clip(self.signal / USUAL_SIGNAL, 1, 32) ** 0.15
        # A few weights must each grow large, and the noise of many adds up.
        fewest, most = USUAL_WEIGHTS
        size = max(1, fewest / weights) ** 0.5 * min(1, most / weights) ** 0.3
        return float(size * min(HIGHEST_RATE, drift / steps**0.5))
