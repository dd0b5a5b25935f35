"""Differentially private training (Abadi et al., 2016), with Opacus's accountants."""

from leakgrid.defenses.dp_sgd.defense import DpSgd

__all__ = ["DpSgd"]
