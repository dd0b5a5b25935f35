"""What a plug-in package builds on. These names are kept stable; the modules behind them are not."""

from leakgrid.core.data import Data, Rows
from leakgrid.core.defense import Job, OutputDefense, Trained, TrainingDefense
from leakgrid.core.inversion import InversionAttack, InversionChallenge, Inverted
from leakgrid.core.membership import MembershipAttack, MembershipChallenge
from leakgrid.core.oracle import Oracle
from leakgrid.core.record import Guarantee
from leakgrid.core.target import DataSource, Target
from leakgrid.core.training import fit

__all__ = [
    "Data",
    "DataSource",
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
    "Target",
    "Trained",
    "TrainingDefense",
    "fit",
]
