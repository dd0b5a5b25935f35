"""Black-box inversion by showing the model pictures drawn from a declared prior."""

from leakgrid.attacks.probe.attack import Probe

__all__ = ["Probe"]
