"""What the audit of a watched loop measures, beside `epsilon_lower`."""

import math

from leakgrid.core.metric import Metric

EPSILON_ESTIMATE = Metric(
    "epsilon_estimate",
    "Estimated ε",
    most=math.inf,
    optional=True,
    meaning="The ε that a watched loop spent, from its measured clipping and noise. It assumes Poisson "
    "samples and fresh Gaussian noise.",
)
