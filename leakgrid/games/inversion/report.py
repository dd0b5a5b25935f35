"""Boards and pictures of model inversion."""

from collections.abc import Sequence

import torch

from leakgrid.core.metric import Metric
from leakgrid.games.extraction.metrics import KAPPA
from leakgrid.games.inversion import metrics
from leakgrid.games.inversion.metrics import COST, FIDELITY, LIKENESS, M_GLOBAL, NEARER_TRAINING, RECOGNISED
from leakgrid.reports.blocks import Picture, Section, Table
from leakgrid.reports.boards import (
    Entry,
    board,
    columns_of,
    finished,
    grouped,
    highest_first,
    leakage_board,
    measuring,
    spans_of,
)
from leakgrid.reports.plots import against_queries, mosaic, report_style
from leakgrid.reports.results import Results

CLASSES_ACROSS, MOST_CLASSES_DRAWN, MOST_ROWS_DRAWN, MOST_TARGETS_DRAWN = 20, 40, 30, 12


def section(results: Results) -> Section:
    entries = results.entries("inversion")
    by_target = list(grouped(finished(entries), lambda entry: entry.target).values())[:MOST_TARGETS_DRAWN]
    note = (
        "Leakiest first. Recognised is the share of pictures that an independent classifier "
        "reads as the right class; it is more lenient than the eye."
    )
    return Section.of(
        "Model inversion: what classes look like",
        "The attacker queries the model and draws one picture per class. This is leakage about a class, "
        "not about one record, so differential privacy does not promise to stop it.",
        leakage_board("Leakage", note, entries, LIKENESS, RECOGNISED),
        *(_gallery(results, group[:MOST_ROWS_DRAWN]) for group in by_target),
        _public_photos(measuring(metrics.PHOTO_LIKENESS, entries)),
        _record_test(measuring(NEARER_TRAINING, entries)),
        _query_cost(entries),
        against_queries(LIKENESS, metrics.LIKENESS_GOAL, by_target),
        *_diagnostics(measuring(FIDELITY, entries)),
    )


def _public_photos(entries: Sequence[Entry]) -> Table:
    note = (
        "An attacker who holds public photos can simply pick the one that each class scores highest. "
        "A reconstruction is worth only what it adds to that."
    )
    shown = LIKENESS, metrics.PHOTO_LIKENESS, RECOGNISED, metrics.PHOTO_RECOGNISED
    return leakage_board("Against the best public photo", note, entries, *shown)


def _record_test(entries: Sequence[Entry]) -> Table:
    def finding(entry: Entry) -> str:
        interval = entry.widest_interval(NEARER_TRAINING)
        is_nearer = interval and interval.low > 0.5
        return "Nearer to training photos" if is_nearer else "Not shown to be above chance"

    note = (
        "Is a picture nearer to a training photo of its class than to any of as many unseen ones? Knowing "
        "the class alone gives 50%. Each class is one trial, and all seeds share the photos, so the 95% "
        "intervals are wide: they can show leakage about records, but not rule it out."
    )
    columns = {**spans_of(NEARER_TRAINING), "Finding": finding}
    return board("Record test", note, entries, highest_first(NEARER_TRAINING), columns).shareable()


def _query_cost(entries: Sequence[Entry]) -> Table:
    def cost(entry: Entry) -> float | None:
        return entry.mean(COST.column) if len(entry.by_seed(COST.column)) == len(entry.records) else None

    def show(entry: Entry) -> str:
        reached, seeds = len(entry.by_seed(COST.column)), len(entry.finished)
        if reached == seeds:
            return entry.show(COST)
        return f"not reached on {seeds - reached} of {seeds} seeds" if reached else "not reached"

    def spent(entry: Entry) -> str:
        return f"{max((record.queries or 0 for record in entry.records), default=0):,}"

    note = "Cheapest first, at the attack's checkpoints. One that falls short on any seed has no rank."
    return board("Query cost", note, entries, cost, {COST.title: show, "Queries spent": spent}).shareable()


def _diagnostics(entries: Sequence[Entry]) -> list[Table]:
    caution = "It describes the attacker's training, and predicts leakage poorly."
    # A surrogate that was graded on real rows is on the fidelity board of model extraction.
    ungraded = [entry for entry in entries if not entry.by_seed(KAPPA.column)]
    note = f"How closely the attacker's surrogate imitates the target on noise, highest first. {caution}"
    columns = columns_of(FIDELITY, Metric("fidelity_mae", "1 - MAE"), metrics.AGREEMENT)
    fidelity = board("Fidelity (diagnostic)", note, ungraded, highest_first(FIDELITY), columns)
    note = f"GAMIN's convergence score at its best checkpoint, lowest first. {caution}"
    columns = columns_of(M_GLOBAL, metrics.QUERIES_TO_BEST, metrics.COMBINED_ACCURACY)
    convergence = board("M-global (diagnostic)", note, entries, lambda e: e.mean(M_GLOBAL.column), columns)
    return [fidelity.shareable(), convergence.shareable()]


@report_style()
def _gallery(results: Results, entries: Sequence[Entry]) -> Picture | None:
    firsts = [entry.finished[0] for entry in entries]
    details: metrics.Details = firsts[0].details["score"]
    try:
        rows = [results.tensors(firsts[0].answers)["class_means"]]
        rows += [results.tensors(record.evidence)["reconstructions"][details["places"]] for record in firsts]
    except KeyError:
        return None
    labels, several = ["true class means"], len({record.attack for record in firsts}) > 1
    for record in firsts:
        name = f"{record.defense}, {record.attack}" if several else record.defense
        labels.append(f"{name}\nlikeness {record.metrics['likeness']:z.2f}")
    if with_photos := next((r for r in firsts if "public_photos" in results.tensors(r.answers)), None):
        rows.insert(1, results.tensors(with_photos.answers)["public_photos"])
        likeness = with_photos.metrics[metrics.PHOTO_LIKENESS.column]
        labels.insert(1, f"{with_photos.defense}, best public photo\nlikeness {likeness:z.2f}")
    names = details["classes"][:MOST_CLASSES_DRAWN]
    across = min(len(names), CLASSES_ACROSS)
    starts = range(0, len(names), across)

    from matplotlib.figure import Figure

    height, width = rows[0].shape[-2:]
    inches = 0.55 if across > 10 else 0.75
    figure = Figure((inches * across, inches * height / width * (len(rows) + 0.6) * len(starts)))
    for start, axes in zip(starts, figure.subplots(len(starts), squeeze=False)[:, 0], strict=True):
        shown = names[start : start + across]
        mosaic(axes, torch.stack([row[start : start + len(shown)] for row in rows]), shown, labels)
    note = f"Seed {firsts[0].seed}. Each picture is stretched to full contrast."
    note += f" The attack is {firsts[0].attack}." * (not several)
    return Picture.of(f"Reconstructions from {entries[0].target}", note, figure)
