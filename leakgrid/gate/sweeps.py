"""Of the settings that a grid tried, the most useful that passes, and whether a fresh split confirms it."""

from collections.abc import Sequence
from dataclasses import dataclass

from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.gate.findings import Finding, Outcome, worst_outcome
from leakgrid.reports.boards import Entry, entries_of, grouped


@dataclass(frozen=True)
class Trial:
    """One setting behind one defense."""

    entries: Sequence[Entry]
    findings: Sequence[Finding]

    @property
    def model(self) -> tuple[str, str]:
        return self.entries[0].model

    @property
    def name(self) -> str:
        target, defense = self.model
        return target if defense == UNDEFENDED else f"{target} behind {defense}"

    @property
    def outcome(self) -> Outcome:
        return worst_outcome(self.findings) if self.findings else "inconclusive"

    @property
    def measured(self) -> Entry:
        return max(self.entries, key=lambda entry: len(entry.finished))

    @property
    def utility(self) -> float | None:
        return self.measured.mean(self.measured.utility.column)


@dataclass(frozen=True)
class Sweep:
    name: str
    trials: Sequence[Trial]
    confirmation: Trial | None

    @property
    def chosen(self) -> Trial | None:
        """Of equally useful settings, the one furthest below its ceilings."""

        def worth(trial: Trial) -> tuple[float, float]:
            room = min(f.ceiling - f.interval.high for f in trial.findings if f.interval)
            return trial.utility or 0.0, room

        return max((trial for trial in self.trials if trial.outcome == "pass"), key=worth, default=None)

    @property
    def is_confirmed(self) -> bool:
        return bool(self.chosen and self.confirmation and self.confirmation.outcome == "pass")

    @property
    def set_aside(self) -> list[Finding]:
        """Settings that were only tried do not count, once one is chosen and tested again."""
        others = [trial for trial in self.trials if trial is not self.chosen]
        return [found for trial in others for found in trial.findings] if self.confirmation else []


def sweeps_of(records: Sequence[Record], findings: Sequence[Finding]) -> list[Sweep]:
    by_model, found = grouped(findings, lambda finding: finding.model), []
    for name, swept in grouped((r for r in records if r.sweep), lambda record: str(record.sweep)).items():
        models = grouped(entries_of(swept), lambda entry: entry.model)
        trials = [Trial(entries, by_model.get(model, [])) for model, entries in models.items()]
        again = [trial for trial in trials if trial.entries[0].records[0].is_confirmation]
        found.append(Sweep(name, [trial for trial in trials if trial not in again], next(iter(again), None)))
    return found
