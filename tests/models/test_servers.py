"""Against MLServer and MLflow, each started on 127.0.0.1 from its own environment (see tox.ini)."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
import requests
from sklearn.metrics import roc_auc_score

from tests.audited import audit, people

pytestmark = pytest.mark.usefixtures("unreported")
MEMBERS, NON_MEMBERS = people()
NUMBERS = ["age", "hours worked", "income"]

# Run by the server's own Python, whose scikit-learn must be the one that pickles the model.
TRAIN = """
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

table = pd.read_csv("rows.csv")
inputs, labels = table.drop(columns="income"), table.income
forest = lambda: RandomForestClassifier(10, random_state=0)
columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
models = {"table": (make_pipeline(columns, forest()), inputs), "numbers": (forest(), inputs.values[:, :2])}
own = {}
for name, (model, rows) in models.items():
    scores = model.fit(rows[:200], labels[:200]).predict_proba(rows)
    own[name] = scores[range(400), (labels == "low").astype(int)]
pd.DataFrame(own).to_csv("own.csv")
"""
FOR_MLSERVER = """
import joblib, json, os
for name, (model, rows) in models.items():
    os.mkdir(name)
    joblib.dump(model, f"{name}/model.joblib")
    with open(f"{name}/model-settings.json", "w") as file:
        json.dump({"name": name, "implementation": "mlserver_sklearn.SKLearnModel"}, file)
"""
FOR_MLFLOW = """
import mlflow.sklearn
mlflow.sklearn.save_model(
    models["table"][0], "model", signature=mlflow.models.infer_signature(inputs), pip_requirements=[],
    pyfunc_predict_fn="predict_proba", serialization_format="pickle",
)
"""


def environment(variable):
    if not (programs := Path(os.environ.get(variable, "none")).resolve() / "bin").is_dir():
        pytest.skip(f"set {variable} to a virtual environment that holds the server")
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return inherited | {"PATH": f"{programs}:{os.environ['PATH']}", "MLFLOW_DISABLE_TELEMETRY": "true"}


def train(folder, env, saving):
    """Gives the AUC of each model's probabilities, as its own environment computed them."""
    pd.concat([MEMBERS, NON_MEMBERS]).to_csv(folder / "rows.csv", index=False)
    subprocess.run(["python", "-c", TRAIN + saving], cwd=folder, env=env, check=True)
    own = pd.read_csv(folder / "own.csv", index_col=0).round(9)
    return {name: pytest.approx(roc_auc_score(own.index < 200, own[name])) for name in own}


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def serving(command, folder, env, ready):
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        for _ in range(1500):
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(requests.ConnectionError):
                if all(requests.get(url, timeout=60).ok for url in ready):
                    break
            time.sleep(0.2)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.mark.slow
def test_mlserver(tmp_path):
    env = environment("LEAKGRID_TEST_MLSERVER")
    expected, (http, grpc) = train(tmp_path, env, FOR_MLSERVER), free_ports(2)
    settings = {"host": "127.0.0.1", "http_port": http, "grpc_port": grpc, "metrics_endpoint": None}
    (tmp_path / "settings.json").write_text(json.dumps(settings | {"parallel_workers": 0}))
    urls = {name: f"http://127.0.0.1:{http}/v2/models/{name}" for name in expected}
    with serving(["mlserver", "start", "."], tmp_path, env, [f"{url}/ready" for url in urls.values()]):
        for name, columns in (("table", MEMBERS.columns), ("numbers", NUMBERS)):
            sides = MEMBERS[columns], NON_MEMBERS[columns]
            found = audit(tmp_path, f"{urls[name]}/infer", *sides, label="income", references=0).loc["loss"]
            assert (found.auc, found.access, found.queries) == (expected[name], "scores", 400)
        found = audit(tmp_path, urls["numbers"], *sides, label="income", outputs="labels", references=0).loc[
            "loss"
        ]
        assert found.auc == pytest.approx(0.5 + (found.member_accuracy - found.accuracy) / 2)
        assert found.member_accuracy > 0.9


@pytest.mark.slow
def test_mlflow(tmp_path):
    env = environment("LEAKGRID_TEST_MLFLOW")
    expected, (port,) = train(tmp_path, env, FOR_MLFLOW), free_ports(1)
    command = f"mlflow models serve -m model --env-manager local --host 127.0.0.1 --port {port}".split()
    with serving(command, tmp_path, env, [f"http://127.0.0.1:{port}/ping"]):
        url = f"http://127.0.0.1:{port}/invocations"
        found = audit(tmp_path, url, MEMBERS, NON_MEMBERS, label="income", references=0).loc["loss"]
    assert (found.auc, found.queries) == (expected["table"], 400)
