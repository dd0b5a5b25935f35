"""Of the settings that a grid tried, the most useful that passes, and whether a fresh split confirms it."""

from collections.abc import Sequence
from dataclasses import dataclass

from leakgrid.core.metric import Metric
from leakgrid.core.record import UNDEFENDED, Record
from leakgrid.games.registry import METRICS, QUESTIONS
from leakgrid.gate.findings import TONES, Finding, Outcome, worst_outcome
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.boards import Entry, entries_of, grouped
from leakgrid.reports.plots import panels, report_style, shared_legend
from leakgrid.stats.intervals import Interval

STYLES = {"pass": ("C2", "o"), "inconclusive": ("C1", "s"), "fail": ("C3", "X")}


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
            room = min(
                (f.ceiling - f.interval.high for f in trial.findings if f.interval and not f.is_floor),
                default=0,
            )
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


def section(sweeps: Sequence[Sweep], *, drawn: bool = True) -> Section:
    blocks: list[Table | Picture] = []
    for sweep in sweeps:
        trials = sorted(sweep.trials, key=lambda trial: (trial.utility is None, -(trial.utility or 0.0)))
        gated = list(dict.fromkeys(METRICS[f.metric] for f in trials[0].findings if f.metric in METRICS))
        played = {entry.records[0].game for entry in trials[0].entries}
        metrics = gated or [question.metric for question in QUESTIONS if question.game in played]
        blocks += [_table(sweep, trials, metrics)]
        blocks += [_picture(sweep, trials, metrics)] if drawn else []
    return Section("Which setting passes?", " ".join(map(conclusion, sweeps)), blocks)


def conclusion(sweep: Sweep) -> str:
    if not sweep.trials[0].findings:
        return f"Give ceilings with [max] or --max to have a setting of {sweep.name} chosen."
    if sweep.chosen is None:
        return f"No setting of {sweep.name} passes; try simpler models, or more rows."
    found = f"The most useful setting that passes is {sweep.chosen.name}"
    if sweep.is_confirmed:
        return f"{found}, and a fresh split confirms it."
    return f"{found}, but a fresh split does not confirm it; take a setting further below the ceilings."


def _leakage(trial: Trial, metric: Metric) -> Interval | None:
    return max(filter(None, (entry.widest_interval(metric) for entry in trial.entries)), default=None)


def _table(sweep: Sweep, trials: Sequence[Trial], metrics: Sequence[Metric]) -> Table:
    rows, utility = [], trials[0].measured.utility
    for number, trial in enumerate(filter(None, [*trials, sweep.confirmation]), 1):
        figures = [metric.span(found) if (found := _leakage(trial, metric)) else "n/a" for metric in metrics]
        why = next((f.reason for f in trial.findings if f.outcome == trial.outcome == "inconclusive"), "")
        verdict = trial.outcome + ": chosen" * (trial is sweep.chosen) if trial.findings else ""
        cells = [str(number), trial.name, trial.measured.show(utility), *figures, verdict, why]
        rows.append(Row(cells, TONES[trial.outcome] if trial.findings else "plain"))
    header = ["No.", "Setting", utility.title, *(metric.title for metric in metrics), "Verdict", "Why"]
    note = "The most useful first, each by its worst attack."
    return Table(f"Settings of {sweep.name}", note, header, rows)


@report_style()
def _picture(sweep: Sweep, trials: Sequence[Trial], metrics: Sequence[Metric]) -> Picture:
    figure, all_axes = panels(len(metrics), 4.2, 3.4)
    utility = trials[0].measured.utility
    for axes, metric in zip(all_axes, metrics, strict=True):
        for number, trial in enumerate(filter(None, [*trials, sweep.confirmation]), 1):
            if trial.utility is None or (found := _leakage(trial, metric)) is None:
                continue
            colour, marker = STYLES[trial.outcome] if trial.findings else ("C0", "o")
            errors = [[found.value - found.low], [found.high - found.value]]
            label = trial.outcome if trial.findings else "a setting"
            point = trial.utility, found.value
            axes.errorbar(*point, errors, fmt=marker, color=colour, capsize=2, label=label)
            axes.annotate(str(number), point, (5, 2), textcoords="offset points")
            if trial is sweep.chosen:
                axes.scatter(*point, 220, "none", edgecolors="0.1", label="chosen")
        for ceiling in (found.ceiling for found in trials[0].findings if found.metric == metric.column):
            axes.axhline(ceiling, color="0.4", linestyle="--", label="ceiling")
        axes.set(xlabel=utility.title, ylabel=metric.title)
        axes.locator_params("x", nbins=5)
        for axis, shown in ((axes.xaxis, utility), (axes.yaxis, metric)):
            axis.set_major_formatter("{x:.1%}" if shown.percent else "{x:.3f}")
    shared_legend(figure)
    note = "Numbered as in the table, with 95% intervals. Lower and further right is better."
    return Picture.of(f"{utility.title} against leakage for {sweep.name}", note, figure)
