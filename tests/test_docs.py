"""The walkthroughs, run as they are written."""

import re
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.harness import ROOT

WORKFLOW = ".github/workflows/privacy.yml"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text("utf-8"), re.M | re.S)


def files(page):
    """The blocks whose first line is a comment that names a file."""
    return {name[1]: text for _, text in blocks(page) if (name := re.match(r"# (\S+\.\w+)\n", text))}


@pytest.fixture
def follow(tmp_path, monkeypatch, cli, tables_only):
    """Writes a page's files and runs its `$` commands, which must print the lines shown."""

    def run(page):
        monkeypatch.chdir(tmp_path)
        for name, text in files(page).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        session, statuses = "".join(text for kind, text in blocks(page) if kind == "console"), []
        for step in re.split(r"^\$ ", session, flags=re.M)[1:]:
            command, *shown = step.splitlines()
            program, *arguments = shlex.split(command)
            if program == "leakgrid":
                status, printed = cli(*arguments)
                assert all(line in printed for line in shown), printed
                statuses.append(status)
            else:
                subprocess.run([program, *arguments], check=True)
        return statuses

    return run


def test_the_example_grid(follow):
    assert follow("grids.md") == [0]


def test_gate_my_release(follow):
    assert follow("gate.md") == [0, 0, 1]
    assert ElementTree.parse("junit.xml").find(".//testcase[@name='auc at most 0.6']/failure") is not None


def test_the_workflow_runs_the_walkthroughs_command():
    (command,) = re.findall(r"run: (leakgrid .*)", files("gate.md")[WORKFLOW])
    assert f"$ {command}\n" in "".join(text for _, text in blocks("gate.md"))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_passes_actionlint():
    workflow = files("gate.md")[WORKFLOW]
    done = subprocess.run(["actionlint", "-"], input=workflow, text=True, capture_output=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_mend_a_tabular_model(follow, tmp_path, data_dir):
    shutil.copy(data_dir / "adult" / "adult.data", tmp_path)
    assert follow("tabular.md") == [1, 0, 0, 0]
