"""The attacker guesses a hidden column of members and of non-members. Only the gain on members is a leak.

What a model lets anyone guess about people in general is no leak of its training rows (Jayaraman and Evans,
"Are Attribute Inference Attacks Just Imputation?", 2022).
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from leakgrid.core.data import Data, Table
from leakgrid.core.metric import Metric
from leakgrid.core.notice import Notice
from leakgrid.core.oracle import Oracle
from leakgrid.core.source import Plan, RandomHalf
from leakgrid.core.stage import Context
from leakgrid.games.attribute import report
from leakgrid.games.attribute.attack import AttributeAttack, AttributeChallenge
from leakgrid.games.attribute.hidden_column import HiddenColumn
from leakgrid.games.attribute.metrics import ADVANTAGE, IMPUTATION, METRICS, ON_MEMBERS, ON_OTHERS, Details
from leakgrid.games.game import Evidence, Game, Limits, Score
from leakgrid.games.membership.limits import FEWEST_ROWS
from leakgrid.reports.boards import Entry
from leakgrid.reports.results import Question
from leakgrid.stats.intervals import Interval, difference_interval, effective_count, rate_interval
from leakgrid.utils.errors import InputError

MOST_UNTRIED = 0.1


@dataclass(frozen=True, kw_only=True)
class Inferred(Evidence):
    rows: Tensor
    """The candidates that were attacked."""
    guesses: Tensor
    imputations: Tensor


class AttributeLimits(Limits):
    weak = "weighted-csmia did not run; name the column with --sensitive"

    def too_little_data(self, entry: Entry, metric: Metric) -> str | None:
        fewest = min(min(record.details["score"].values()) for record in entry.finished)
        needed = f"at least {FEWEST_ROWS} members and as many non-members are needed"
        return f"too few rows: {needed}, and one side has {fewest}" if fewest < FEWEST_ROWS else None

    def blind_spot(self, entry: Entry, metric: Metric, ceiling: float) -> str | None:
        if (found := entry.widest_interval(metric)) and found.high < -0.02:
            return "the attack does better on non-members than on members: are they swapped?"
        return None

    def straddling(self, entry: Entry, metric: Metric, ceiling: float) -> str:
        return "the interval straddles the ceiling; more rows would narrow it"


class AttributeGame(Game):
    question = Question(
        "attribute",
        "Can an attacker infer a hidden column?",
        "Only the advantage on members over non-members is a leak; 0 is none.",
        ADVANTAGE,
        METRICS,
        report.section,
        about_records=True,
        beside=METRICS[1:],
    )
    limits = AttributeLimits()
    reads = ("table",)
    attacker: AttributeAttack

    def why_not_applicable(self, data: Data) -> Notice | None:
        return None if data.table else Notice("no table", "it needs the model, and its rows as a table")

    def plan(self) -> Plan:
        return RandomHalf()

    def check(self, data: Data) -> None:
        if self.attacker.column is None:
            raise InputError(f"{self.attacker.name} needs a column: give --sensitive COLUMN")
        self._hidden(data)

    def budget(self, data: Data) -> int:
        return self.attacker.made_up_rows(len(self.split(data).members))

    def attack(self, context: Context) -> Inferred:
        data, split, hidden = context.data, self.split(context.data), self._hidden(context.data)
        model, order = self.model(context, torch.float64), torch.randperm(len(split.members))
        inside = split.members[order]
        rows = order[torch.where(inside, inside.cumsum(0), (~inside).cumsum(0)) <= self.attacker.rows]

        def ask(trials: Tensor) -> Tensor:
            people, values = rows[trials[:, 0]].numpy(), trials[:, 1].numpy()
            return model.on_own_rows(hidden.altered(people, values)).cpu()

        labels, groups = split.rows.labels[rows], torch.from_numpy(hidden.truth.codes[hidden.donors])
        imputed, oracle = hidden.imputed(rows.numpy(), labels), Oracle(ask, self.budget(data))
        guesses = groups[self.attacker.infer(oracle, AttributeChallenge(labels, imputed[:, groups]))]
        oracle.verify()
        return Inferred(queries=oracle.used, rows=rows, guesses=guesses, imputations=imputed.argmax(1))

    def score(self, context: Context) -> Score:
        found, hidden = Inferred.of(context.inputs["evidence"]), self._hidden(context.data)
        split = self.split(context.data)[found.rows]
        truth = torch.from_numpy(hidden.truth.codes)[found.rows]
        members, right = split.members, found.guesses == truth
        counts = [effective_count(side.numpy(), split.persons) for side in (members, ~members)]
        inside, outside = _rate(right[members], counts[0]), _rate(right[~members], counts[1])
        figures = {ADVANTAGE: difference_interval(inside, outside), ON_MEMBERS: inside, ON_OTHERS: outside}
        figures[IMPUTATION] = _rate((found.imputations == truth)[members], counts[0])
        details = Details(members=counts[0], non_members=counts[1])
        answers = {"members": members, "truth": truth}
        return Score(figures, details, answers, _untried(hidden), {"attribute": hidden.truth.column})

    def _hidden(self, data: Data) -> HiddenColumn:
        return HiddenColumn.of(cast(Table, data.table), str(self.attacker.column), self.attacker.values)


def _rate(hits: Tensor, independent: int) -> Interval:
    return rate_interval(int(hits.sum()) * independent / len(hits), independent)


def _untried(hidden: HiddenColumn) -> Notice | None:
    column, count, share = repr(hidden.truth.column), len(hidden.truth.values), (hidden.own < 0).mean()
    wording = (
        "{share:.0%} of the rows have a value of {column} that was not tried; give --attack "
        "'csmia(values={count})' and --attack 'weighted-csmia(values={count})'"
    )
    notice = Notice("untried values", wording, share=share, column=column, count=count)
    return notice if share > MOST_UNTRIED else None
