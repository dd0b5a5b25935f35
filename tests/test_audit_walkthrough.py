"""The pages on auditing, run as they are written."""

import runpy
import shlex
import sys

import pandas as pd

from tests.test_docs import blocks, files

PAGES = "audit.md", "own-models.md"


def test_audit_my_model_and_put_my_network_in_a_grid(tmp_path, monkeypatch, capsys, cli, tables_only):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "model", raising=False)
    for name, text in (files(PAGES[0]) | files(PAGES[1])).items():
        (tmp_path / name).write_text(text)
    session = "".join(text for page in PAGES for kind, text in blocks(page) if kind == "console")
    statuses = []
    for step in session.split("$ ")[1:]:
        command, *shown = step.splitlines()
        program, *arguments = shlex.split(command)
        if program == "leakgrid":
            status, printed = cli(*arguments)
            statuses.append(status)
        else:
            runpy.run_path(*arguments, run_name="__main__")
            printed = capsys.readouterr().out
        assert all(line in printed for line in shown), printed
    assert statuses == [3, 1, 0, 0]
    assert list(pd.read_csv("leakgrid-out/results.csv").status) == ["ok"] * 6
