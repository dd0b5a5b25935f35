"""From cells to the stages that they need. All input is checked here, before any training."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain

import torch

from leakgrid.benchmark.catalog import ATTACKS
from leakgrid.benchmark.loading import DataHandle, Loader
from leakgrid.core.capabilities import Predictor, TokenScorer
from leakgrid.core.cell import Cell
from leakgrid.core.data import Data, Rows
from leakgrid.core.metric import ACCURACY
from leakgrid.core.model import Model, in_batches
from leakgrid.core.notice import UNLEARNT, Notice
from leakgrid.core.record import CONTROL
from leakgrid.core.source import ModelSource
from leakgrid.core.stage import Artifact, Context, Stage
from leakgrid.core.utility import beside_accuracy
from leakgrid.games.game import Game
from leakgrid.games.registry import GAMES, METRICS, game_of
from leakgrid.gate.setup import Setup, inspect
from leakgrid.reports.boards import grouped
from leakgrid.stats.chance import follows_labels
from leakgrid.targets.given.target import Given
from leakgrid.utils.errors import InputError
from leakgrid.utils.fingerprint import fingerprint
from leakgrid.utils.seeds import seeded

NO_SCORES = "output defenses filter a classifier's scores, and have no meaning for a language model here"


@dataclass(frozen=True)
class PlannedCell:
    source: ModelSource
    data: DataHandle
    stages: dict[str, Stage] = field(default_factory=dict)
    """By role: model, utility, evidence and score. Empty when the cell does not apply."""
    why_not_applicable: Notice | None = None
    setup: Setup = field(default_factory=Setup)
    budget: int = 0
    cpu_seconds: float = 0.0

    @property
    def cell(self) -> Cell:
        return self.source.cell

    def all_stages(self) -> list[Stage]:
        """Each stage once, after its inputs."""

        def walk(stage: Stage) -> Iterator[Stage]:
            for needed in stage.inputs.values():
                yield from walk(needed)
            yield stage

        return list({found.key: found for stage in self.stages.values() for found in walk(stage)}.values())


def with_companions(cells: Sequence[Cell], ceilings: Collection[str]) -> list[Cell]:
    """Add each game's companions: under a ceiling, and beside a given model's attacks with references."""
    added, named = [], {(*cell.names[:2], cell.seed, cell.attack.name) for cell in cells}
    for (_, _, _, name), played in grouped(cells, lambda c: (*c.names[:2], c.seed, c.attack.game)).items():
        game, first, attacks = GAMES[name], played[0], {cell.attack.name for cell in played}
        measured = {metric for cell in played for metric in game_of(cell.attack).question.metrics}
        gated = any(METRICS.get(column) in {*game.question.metrics, *measured} for column in ceilings)
        calibrated = isinstance(first.target, Given) and any(cell.attack.reference_count for cell in played)
        companions = game.text_companions if first.target.is_language_model else game.companions
        if game.rests_on_members and first.target.finished and not first.target.is_language_model:
            companions += ("lira",)  # Its positive control checks the members that the user named.
        if (gated and not attacks <= set(companions)) or calibrated:
            added += [
                replace(first, attack=ATTACKS[other](), shown_as=(*first.names[:2], other), added=True)
                for other in companions
                if (*first.names[:2], first.seed, other) not in named and first.training.name != CONTROL
            ]
    return [*cells, *added]


def plan_cells(cells: Sequence[Cell], loader: Loader, device: torch.device) -> list[PlannedCell]:
    planned: list[PlannedCell] = []
    setups: dict[Hashable, Setup] = {}
    faults: dict[str, None] = {}
    for cell in chain(cells, _on_other_parts(cells, loader)):
        data = loader.data(cell)  # Data that cannot be read is one fault, not one for each cell.
        try:
            planned.append(_plan(game_of(cell.attack)(loader.source(cell)), data, loader, setups, device))
        except InputError as error:
            faults[f"{cell.target.label}: {error}"] = None
    if faults:
        raise InputError("\n".join(faults))
    return planned


def _on_other_parts(cells: Sequence[Cell], loader: Loader) -> Iterator[Cell]:
    """Membership is scored on each part of a chat or a prompt, so that the worst decides a ceiling."""
    for cell in cells:
        if isinstance(cell.target, Given) and cell.target.language and cell.attack.game == "membership":
            target, defense, attack = cell.names
            if not loader.source(cell).why_not_applicable(loader.data(cell)):
                for part in loader.language(cell.target, cell.seed).parts[1:]:
                    yield replace(cell, part=part, shown_as=(target, defense, f"{attack} on {part}"))


def _plan(game: Game, data: Data, loader: Loader, setups: dict, device: torch.device) -> PlannedCell:
    cell, source, handle = game.cell, game.source, loader.handle(game.cell)
    if reason := next(filter(None, _why_not_applicable(game, data)), None):
        return PlannedCell(source, handle, why_not_applicable=Notice.of(reason))
    model = source.model_stage(game.plan(), data)
    served = {"outputs": [output.identity() for output in cell.outputs], "seed": cell.seed_for("attack")}
    identity = served | {"attack": cell.attack.identity(), "precision": game.precision(device)}
    identity |= {"is_entry": cell.is_entry}
    stage = partial(Stage, local=source.local)
    needs = {"model": model, **game.attack_needs(data, device, loader.named)}
    evidence = stage("attack", identity | source.attack_identity(), partial(_attack, game), needs)
    needs = {"model": model, "evidence": evidence, **game.score_needs(data, device)}
    by_group = served | {"groups": fingerprint(source.groupings(data))}
    stages = {
        "model": model,
        "utility": stage("utility", by_group, partial(_utility, source), {"model": model}),
        "evidence": evidence,
        "score": stage("score", game.score_identity(data), partial(_score, game), needs),
    }
    setup = inspect(cell, data, game.question.about_records, setups)
    return PlannedCell(source, handle, stages, None, setup, game.budget(data), game.cpu_seconds(data))


def _why_not_applicable(game: Game, data: Data) -> Iterator[Notice | str | None]:
    """The outcome of each check in turn. A check may take it that the earlier ones found nothing."""
    attack, outputs = game.cell.attack, game.cell.outputs
    if data.kind not in (reads := [kind for kind in game.reads if kind in attack.reads]):
        wording = "{attack} attacks models of {reads}, not of {data}"
        yield Notice("other data", wording, attack=attack.name, reads=" or ".join(reads), data=data.kind)
    if data.kind == "text" and outputs:
        yield Notice("other data", NO_SCORES)
    narrow = [output.name for output in outputs if not output.any_task]
    if (narrow or not attack.any_task) and data.task != "classification":
        wording = "{name} is for models that choose one class, and this is a {task} model"
        yield Notice("other task", wording, name=narrow[0] if narrow else attack.name, task=data.task)
    yield game.why_not_applicable(data)
    yield game.source.why_not_applicable(data)
    for needed in game.capabilities():
        yield game.source.lacks(TokenScorer if needed is Predictor and data.kind == "text" else needed)
    yield from (output.why_not_applicable(data) for output in outputs)
    try:
        game.check(data)
    except InputError as error:
        if not game.cell.target.finished:
            raise
        yield error.args[0]  # The other attacks can still say something about the rows that there are.


def _attack(game: Game, context: Context) -> Artifact:
    with seeded(game.cell.seed_for("attack")):
        return game.attack(context).artifact()


def _score(game: Game, context: Context) -> Artifact:
    with seeded(game.cell.seed_for("attack"), "score"):
        return game.score(context).artifact()


def _utility(source: ModelSource, context: Context) -> Artifact:
    with seeded(source.cell.seed_for("attack"), "utility"):  # An output defense may add noise.
        metrics, data = source.utility(context), context.data
        if ACCURACY.column in metrics:
            metrics = beside_accuracy(metrics[ACCURACY.column], data) | metrics
        noisy, warning = any(output.adds_noise for output in source.cell.outputs), None
        if source.cell.outputs:
            model, rows = source.as_a(Predictor).serve(context), data.evaluation.to(context.device)
            noisy = noisy or model.is_randomised(rows.inputs)
            if data.task == "classification" and source.cell.training.name != CONTROL:
                warning = _made_useless(model, rows)
        found = source.on_evaluation_rows(context)
    info = {"metrics": metrics, "details": found.info, "noisy": noisy, "warning": warning and asdict(warning)}
    return Artifact(found.tensors, info)


def _made_useless(model: Model, rows: Rows) -> Notice | None:
    answers = (in_batches(predict, rows.inputs).double() for predict in (model.probabilities, model))
    before, after = (follows_labels(a.numpy(force=True), rows.labels.numpy(force=True)) for a in answers)
    warning = Notice(UNLEARNT, "behind its output defenses, the model does no better than chance")
    return warning if before and not after else None
