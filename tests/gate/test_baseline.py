from leakgrid.gate.baseline import read_baseline


def test_headings_and_statuses_as_people_type_them(tmp_path):
    (tmp_path / "results.csv").write_text(
        "Target,Defense,Attack,Seed,Status,AUC,TPR-at-1pct,Reason\n"
        "soft,none,loss,0,OK,0.7,0.1,\u00a0\n"
        "soft,pate,loss,0,Not applicable,,,\n",
        encoding="utf-8",
    )
    measured, skipped = read_baseline(tmp_path)
    assert (measured.metrics, measured.warning) == ({"auc": 0.7, "tpr_at_1pct": 0.1}, None)
    assert skipped.status == "not_applicable"
