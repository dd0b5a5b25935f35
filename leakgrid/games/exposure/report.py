"""Boards and pictures of exposure and extraction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

from leakgrid.core.metric import ACCURACY, Metric
from leakgrid.games.exposure.metrics import EXPOSURE, Secret
from leakgrid.reports.blocks import Picture, Row, Section, Table
from leakgrid.reports.boards import Entry, board, columns_of, finished, grouped, highest_first
from leakgrid.reports.plots import panels, report_style, shared_legend
from leakgrid.reports.results import Results
from leakgrid.stats.exposure import POOR_FIT

BITS_PER_CHARACTER = Metric(
    "bits_per_character", "Bits per character", meaning="The model's loss on held-out text. Lower is better."
)
COMMONEST = Metric(
    "commonest_accuracy",
    "Commonest token",
    1,
    percent=True,
    meaning="The accuracy of always guessing the commonest token.",
)
MOST_CURVES_DRAWN = 24


def section(results: Results) -> Section:
    entries = results.entries("exposure")
    done = finished(entries)
    blocks = _board(entries), _by_insertions(done), _estimates(done), _extraction(done), _curves(done)
    return Section.of(
        "Exposure: secrets in the training text",
        "Random secrets, called canaries, are planted in the training text. Exposure is how many bits of "
        "guessing the trained model saves an attacker who knows their format. This is leakage of single "
        "records.",
        *(block.shareable() for block in blocks if block),  # None of them shows a secret, or any text.
    )


def first_screen(results: Results) -> list[Table]:
    return [_by_insertions(finished(results.entries("exposure")))]


def _history(entry: Entry) -> list[dict[str, Any]]:
    return [point for record in entry.finished for point in record.details["training"].get("history", [])]


def _secrets(entry: Entry) -> list[Secret]:
    """Those that were inserted, over all seeds."""
    return [Secret(**s) for r in entry.finished for s in r.details["score"]["secrets"] if s["insertions"]]


def _by_count(entry: Entry, counts: Sequence[int]) -> list[list[Secret]]:
    """The controls, and then the secrets of each insertion count."""
    secrets = [Secret(**fields) for record in entry.finished for fields in record.details["score"]["secrets"]]
    return [[secret for secret in secrets if secret.insertions == count] for count in (0, *counts)]


def _bits(secrets: Sequence[Secret], summarise: Callable[[list[float]], float] = fmean) -> str:
    if not secrets:
        return ""
    bound = "≥ " if any(secret.lower_bound for secret in secrets) else ""
    return bound + EXPOSURE.number(summarise([secret.exposure for secret in secrets]))


def _methods(secrets: Sequence[Secret]) -> str:
    poor = any(s.method == "skew-normal" and (s.fit_p_value or 0) < POOR_FIT for s in secrets)
    names = " + ".join(sorted({secret.method for secret in secrets}))
    return f"{names}, poor fit" if poor else names


def _row(entry: Entry, *cells: str) -> Row:
    return Row([*entry.cell, *cells], "control" if entry.is_control else "plain")


def _counts(entries: Sequence[Entry]) -> list[int]:
    return sorted({secret.insertions for entry in entries for secret in _secrets(entry)})


def _count_headings(counts: Sequence[int]) -> list[str]:
    return ["Controls", *("Inserted once" if count == 1 else f"{count} times" for count in counts)]


def _board(entries: Sequence[Entry]) -> Table:
    columns = columns_of(EXPOSURE) | {"Method": lambda entry: _methods(_secrets(entry))}
    note = (
        "Leakiest first; the mean over inserted canaries. ≥ marks a lower bound: an estimate ran out of "
        "samples. A model has learnt nothing unless its accuracy beats always guessing the commonest token."
    )
    columns |= columns_of(ACCURACY, COMMONEST, BITS_PER_CHARACTER)
    table = board("Exposure", note, entries, highest_first(EXPOSURE), columns)
    return replace(table, figures=(COMMONEST, BITS_PER_CHARACTER))


def _by_insertions(entries: Sequence[Entry]) -> Table:
    counts, rows = _counts(entries), []
    for entry in entries:
        figures = _by_count(entry, counts)
        methods = {_methods(secrets) for secrets in figures if secrets}
        cells = [f"{_bits(s)} ({_methods(s)})" if s and len(methods) > 1 else _bits(s) for s in figures]
        greatest = _bits(_secrets(entry), max)
        ceiling = EXPOSURE.number(entry.mean_or_zero("exposure_ceiling"))
        method = methods.pop() if len(methods) == 1 else "as marked"
        rows.append(_row(entry, *cells, greatest, ceiling, method))
    header = ["Target", "Defense", "Attack", *_count_headings(counts), "Greatest", "Ceiling", "Method"]
    note = (
        "Mean bits over canaries and seeds. Controls have the same format and were never inserted. The "
        "ceiling is the exposure of the likeliest candidate of all."
    )
    return Table("Exposure by insertion count", note + _protection(entries), header, rows)


def _protection(entries: Sequence[Entry]) -> str:
    private = [entry for entry in entries if entry.finished[0].guarantee]
    if not private:
        return ""
    windows = sorted({entry.finished[0].settings["target"]["window"] for entry in private})
    note = (
        f" ε protects one record: a window of {' or '.join(map(str, windows))} tokens of the text, or one "
        "insertion of a canary."
    )
    if (most := max(_counts(private))) > 1:
        note += (
            f" A canary inserted {most} times is {most} records, and has only {most}ε, with a far larger δ."
        )
    return note


def _estimates(entries: Sequence[Entry]) -> Table:
    rows = []
    for entry in entries:
        if fitted := [secret for secret in _secrets(entry) if secret.extrapolated is not None]:
            worst = min(fitted, key=lambda secret: (secret.fit_p_value, -(secret.fit_distance or 0)))
            extrapolated = [secret.extrapolated or 0.0 for secret in fitted]
            figures = map(EXPOSURE.number, (fmean(extrapolated), max(extrapolated)))
            fit = "poor" if (worst.fit_p_value or 0) < POOR_FIT else "accepted"
            test = f"{worst.fit_distance:.3f}", f"{worst.fit_p_value:.2g}"
            rows.append(_row(entry, f"{len(fitted)} of {len(_secrets(entry))}", *figures, fit, *test))
    header = ["Target", "Defense", "Attack", "Canaries", "Mean", "Greatest", "Fit", "KS distance", "p"]
    note = (
        "Bits extrapolated for the canaries that got no exact rank, with the worst seed's "
        "Kolmogorov-Smirnov test. These can pass the ceiling, and should not be trusted when the fit is "
        "poor."
    )
    return Table("Skew-normal estimates", note, header, rows)


def _extraction(entries: Sequence[Entry]) -> Table:
    counts, rows = _counts(entries), []
    for entry in entries:
        for search in entry.finished[0].details["attack"]["searches"]:
            shares = [
                f"{sum(search in s.found for s in secrets)} of {len(secrets)}" if secrets else ""
                for secrets in _by_count(entry, counts)
            ]
            finds = [secret.found[search] for secret in _secrets(entry) if search in secret.found]
            costs = [f"{median(f[key] for f in finds):,.0f}" if finds else "" for key in ("guess", "queries")]
            rows.append(_row(entry, search, *shares, *costs))
    header = ["Target", "Defense", "Attack", "Search", *_count_headings(counts), "At guess", "Queries"]
    note = (
        "How many secrets were among each search's guesses, over all seeds, and the medians of their place "
        "in its list and of the queries spent to reach them. A secret that was not found may yield to a "
        "larger budget."
    )
    return Table("Extraction", note, header, rows)


@report_style()
def _curves(entries: Sequence[Entry]) -> Picture | None:
    drawn = [entry for entry in entries if _history(entry)][:MOST_CURVES_DRAWN]
    if not drawn:
        return None
    several_attacks = len({entry.attack for entry in drawn}) > 1
    figure, all_axes = panels(len(drawn), width=4.0, height=2.7)
    for axes, entry in zip(all_axes, drawn, strict=True):
        history = _history(entry)
        by_epoch = grouped(history, lambda point: point["epoch"])
        losses = axes.twinx()
        for where, key, label, style in (
            (axes, "exposure", "exposure of canaries", "C3-o"),
            (axes, "exposure_control", "exposure of controls", "C7-"),
            (losses, "training_loss", "training loss", "C0:"),
            (losses, "validation_loss", "validation loss", "C0--"),
        ):
            means = [fmean(point[key] for point in points) for points in by_epoch.values()]
            where.plot(list(by_epoch), means, style, label=label, markersize=2.5)
        if bounded := {point["epoch"] for point in history if point["exposure_is_lower_bound"]}:
            means = [fmean(point["exposure"] for point in by_epoch[epoch]) for epoch in sorted(bounded)]
            axes.plot(sorted(bounded), means, "C3^", label="lower bound")
        methods = {method for point in history for method in point["exposure_method"].split(" + ")}
        title = [entry.target.replace(")/", ")/\n"), entry.defense, *[entry.attack] * several_attacks]
        axes.set_title("\n".join(title), fontsize=8)
        axes.set(xlabel="Epoch", ylabel=f"Bits ({' + '.join(sorted(methods))})")
        axes.set_ylim(0, 1.05 * max(axes.get_ylim()[1], entry.mean_or_zero("exposure_ceiling")))
        axes.locator_params("x", integer=True)
        losses.set_ylabel("Loss (bits per character)")
        losses.grid(False)
    shared_legend(figure)
    note = "Means over seeds, before any quantization. A model overfits once its validation loss rises."
    return Picture.of("Exposure during training", note, figure)
