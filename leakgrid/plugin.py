"""What a plug-in builds on. These names are kept stable; the modules behind them are not."""

from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, OutputDefense, Serving, ServingDefense, Trained, TrainingDefense
from leakgrid.core.model import Filter
from leakgrid.core.oracle import Oracle
from leakgrid.core.record import Guarantee
from leakgrid.core.target import DataSource, Target
from leakgrid.games.extraction.attack import ExtractionAttack, ExtractionChallenge
from leakgrid.games.inversion.attack import InversionAttack, InversionChallenge, Inverted
from leakgrid.games.membership.attack import MembershipAttack, MembershipChallenge
from leakgrid.training.loop import fit

__all__ = [
    "Data",
    "DataSource",
    "ExtractionAttack",
    "ExtractionChallenge",
    "Filter",
    "Guarantee",
    "InversionAttack",
    "InversionChallenge",
    "Inverted",
    "Job",
    "MembershipAttack",
    "MembershipChallenge",
    "Oracle",
    "OutputDefense",
    "Rows",
    "Serving",
    "ServingDefense",
    "Target",
    "Trained",
    "TrainingDefense",
    "fit",
]
