"""Every game by name. An attack names the one that it plays."""

from pkgutil import resolve_name

from leakgrid.games.game import Game

_GAMES: list[type[Game]] = [
    resolve_name("leakgrid.games.inversion.game:InversionGame"),
    resolve_name("leakgrid.games.extraction.game:ExtractionGame"),
    resolve_name("leakgrid.games.exposure.game:ExposureGame"),
    resolve_name("leakgrid.games.membership.game:MembershipGame"),
    resolve_name("leakgrid.games.attribute.game:AttributeGame"),
    resolve_name("leakgrid.games.one_run.game:OneRunGame"),
]
GAMES = {game.question.game: game for game in _GAMES}
QUESTIONS = [game.question for game in _GAMES]
METRICS = {metric.column: metric for question in QUESTIONS for metric in question.metrics}
