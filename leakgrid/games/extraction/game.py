"""The attacker builds a copy of the model. The game compares the two on rows that the attacker never saw."""

import torch

from leakgrid.core.data import Data
from leakgrid.core.notice import Notice
from leakgrid.core.oracle import Oracle, limited
from leakgrid.core.stage import Context
from leakgrid.games.extraction import report
from leakgrid.games.extraction.attack import ExtractionAttack, ExtractionChallenge
from leakgrid.games.extraction.grading import CopyAnswers, ask_copies, grade_copies
from leakgrid.games.extraction.metrics import ACCURACY, COST, METRICS
from leakgrid.games.extraction.split import FEWEST_ROWS, split_of, table_with_text
from leakgrid.games.game import Game, Limits, Score
from leakgrid.reports.results import Question
from leakgrid.utils.errors import InputError


class ExtractionLimits(Limits):
    weak = "more queries or public rows would make a better copy, so no attack clears it; read the query cost"


class ExtractionGame(Game):
    question = Question(
        "extraction",
        "Can an attacker copy the model?",
        "The copy's accuracy runs from chance to about the model's own. "
        "An untrained model can be copied too, but its copy is of no use.",
        ACCURACY,
        METRICS,
        report.section,
        from_other_games=report.with_copies,
        query_cost=COST,
    )
    limits = ExtractionLimits()
    reads = ("images", "table")
    rests_on_members = False
    attacker: ExtractionAttack

    def why_not_applicable(self, data: Data) -> Notice | None:
        if self.attacker.access == "white-box":
            return Notice("white-box", "an attacker who holds the weights has the model already")
        if not data.holds_numbers and table_with_text(data) is None:
            return Notice("no rows", "a copy needs the model's rows, as images, numbers or a table")
        return None

    def check(self, data: Data) -> None:
        split = split_of(data)
        if min(len(split.public), len(split.held_out)) < FEWEST_ROWS:
            raise InputError(
                f"{self.attacker.name} needs {FEWEST_ROWS} public rows and as many different ones to grade "
                f"its copy on, and there are {len(split.public):,} and {len(split.held_out):,}"
            )

    def budget(self, data: Data) -> int:
        return self.attacker.queries

    def attack(self, context: Context) -> CopyAnswers:
        data, split = context.data, split_of(context.data)
        model = limited(self.model(context), self.attacker.access)
        oracle = Oracle(lambda inputs: model(split.for_model(inputs)), self.attacker.queries)
        public = split.public[torch.randperm(len(split.public))].to(context.device)
        challenge = ExtractionChallenge(data.kind, len(data.classes), public, split.originals is None)
        copies = self.attacker.extract(oracle, challenge)
        oracle.verify()
        labels, spent = ask_copies(copies, oracle, context)
        return CopyAnswers(queries=oracle.used, copy_labels=labels, copy_queries=spent)

    def score(self, context: Context) -> Score:
        return grade_copies(CopyAnswers.of(context.inputs["evidence"]), self.model(context), context)
