"""PATE: teachers on disjoint shards label a few public inputs, noisily, and a student learns from those.

Papernot et al., "Semi-supervised Knowledge Transfer for Deep Learning from Private Training Data" (2017)
and "Scalable Private Learning with PATE" (2018).
"""

from leakgrid.defenses.pate.defense import Pate

__all__ = ["Pate"]
