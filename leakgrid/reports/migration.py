"""Turn a `records.json` of format 1 into one of format 2. No other code branches on the release.

Format 1 was written by 7ead1f5 and by 28a0159. The words and names here are theirs, and so never change.
"""

import re
from typing import Any

from leakgrid.core.notice import PLAIN, UNLEARNT, Notice

KINDS = {
    "data-dependent, not sanitised": "not sanitised",
    "data-dependent, sanitised": "sanitised",
    "seeded noise": "seeded noise",
    "no useful guarantee": "vacuous",
    "not cover(ed:|ing) .*": "not covered",
    ".*(no better than chance|left the model as it was).*": UNLEARNT,
    "the texts alone tell members from non-members.*": "told apart",
}
"""The sentences that decide anything. Any other is plain text, and keeps an epsilon from being shared."""
MEMBERSHIP = "auc", "tpr_at_1pct", "tpr_at_01pct", "worst_group_auc"
CLEARS = {
    "lira": MEMBERSHIP,
    "rmia": MEMBERSHIP,
    "probe": ("likeness", "recognised"),
    "exposure": ("exposure",),
    "one-run": ("epsilon_lower",),
}
"""What could let a model pass at 7ead1f5, which did not record it."""
FEWEST_PROBES = 3000
FEWER_CHECKS = Notice("fewer checks", "by the fewer checks of an earlier leakgrid")


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    command = stored.get("command", [])
    is_audit = command[:1] == ["audit"] if command else stored["title"].startswith("audit of ")
    records = [_record(record) for record in stored["records"]]
    return stored | {"format": 2, "command": command, "is_audit": is_audit, "records": records}


def _record(old: dict[str, Any]) -> dict[str, Any]:
    new, target = dict(old), old["settings"].get("target", {})
    warning = new.pop("warning")
    warnings = old["details"].pop("warnings", None) or (warning.split("; also, ") if warning else [])
    new["warnings"] = list(map(_notice, warnings))
    new |= {key: _notice(old[key]) for key in ("reason", "stored_rows") if old.get(key)}
    if old["guarantee"] and (caveat := old["guarantee"]["caveat"]):
        caveats = re.split(", (?=may be loose|seeded noise|not cover)", caveat)
        new["guarantee"] = old["guarantee"] | {"caveat": list(map(_notice, caveats))}
    is_given = old["defense"] == "as given" or target.get("name") in ("given", "watched")
    new["retrainable"] = not (is_given or (target.get("name") == "factory" and target.get("weights")))
    if old["settings"].get("training", {}).get("name") == "pate":
        new["baseline"] = old.get("baseline") or "pate-baseline"
    if old.get("clears") is None:
        attack = old["attack"].partition("(")[0]
        is_weak = attack == "probe" and (old["queries"] or 0) < FEWEST_PROBES
        new |= {"clears": () if is_weak else CLEARS.get(attack, ()), "caveat": FEWER_CHECKS}
    if score := old["details"].get("score"):
        _complete(score, old)
    return new


def _complete(score: dict[str, Any], old: dict[str, Any]) -> None:
    if old["game"] == "one-run":  # 7ead1f5 took the power to be all that the guesses could show.
        score["power"] = old["metrics"].get("epsilon_power", score["ceiling"])
    if old["game"] == "inversion":
        score.setdefault("places", list(range(len(score["classes"]))))


def _notice(text: str) -> Notice:
    kind = next((kind for pattern, kind in KINDS.items() if re.fullmatch(pattern, text, re.DOTALL)), PLAIN)
    return Notice(kind, "{text}", text=text, options=list(dict.fromkeys(re.findall("--[a-z-]+", text))))
