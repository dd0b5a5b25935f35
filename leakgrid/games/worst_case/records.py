"""The membership records that say something about the worst case."""

from collections.abc import Sequence

from leakgrid.core.record import Record
from leakgrid.games.membership.metrics import AUC, TPR_AT_1PCT
from leakgrid.games.worst_case.metrics import WORST_AUC, WORST_TPR

AS_WORST = dict(zip(AUC.ends + TPR_AT_1PCT.ends, WORST_AUC.ends + WORST_TPR.ends, strict=True))


def with_canaries(records: Sequence[Record]) -> list[Record]:
    """Also the gate's companion attacks on the same models: ordinary rows are one of the kinds."""
    own = [record for record in records if record.settings.get("attack", {}).get("worst_case") is True]
    models = {record.cell[:2] for record in own if record.status != "not_applicable"}
    return own + [
        record.model_copy(
            update={
                "metrics": record.metrics
                | {AS_WORST[k]: v for k, v in record.metrics.items() if k in AS_WORST}
            }
        )
        for record in records
        if record.added and record.game == "membership" and record.cell[:2] in models
    ]
