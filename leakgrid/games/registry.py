"""Every game by name. An attack names the one that it plays."""

from pkgutil import resolve_name

from leakgrid.core.attack import Attack
from leakgrid.games.game import Game
from leakgrid.games.membership.attack import MembershipAttack

_GAMES: list[type[Game]] = [
    resolve_name("leakgrid.games.inversion.game:InversionGame"),
    resolve_name("leakgrid.games.extraction.game:ExtractionGame"),
    resolve_name("leakgrid.games.exposure.game:ExposureGame"),
    resolve_name("leakgrid.games.worst_case.game:WorstCaseGame"),
    resolve_name("leakgrid.games.membership.game:MembershipGame"),
    resolve_name("leakgrid.games.verbatim.game:VerbatimGame"),
    resolve_name("leakgrid.games.attribute.game:AttributeGame"),
    resolve_name("leakgrid.games.one_run.game:OneRunGame"),
    resolve_name("leakgrid.games.dp_training.game:DpTrainingGame"),
]
GAMES = {game.question.game: game for game in _GAMES}
QUESTIONS = [game.question for game in _GAMES]
METRICS = {metric.column: metric for question in QUESTIONS for metric in question.metrics}


def game_of(attack: Attack) -> type[Game]:
    return GAMES["worst-case" if isinstance(attack, MembershipAttack) and attack.worst_case else attack.game]
