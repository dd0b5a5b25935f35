import copy
import json
import pickle
import re
import runpy
import shutil

import pytest
import torch
from opacus.optimizers import AdaClipDPOptimizer
from opacus.utils.adaptive_clipping.adaptive_clipping_utils import PrivacyEngineAdaptiveClipping
from torch.utils.data import DataLoader

import leakgrid
from leakgrid.targets.watched.recorder import Recorder
from tests.harness import ROOT

LOOPS = runpy.run_path(str(ROOT / "studies" / "watched_loops.py"))
SOUND, BUGS, UNSURE, Loop = (LOOPS[name] for name in ("SOUND", "BUGS", "UNSURE", "Loop"))
QUICK = (
    "plain",
    "ghost clipping and BatchMemoryManager",
    "no noise: multiplier 0",
    "half the noise: in add_noise",
    "noise over the batch size: in add_noise",
    "no clipping: rows are summed",
    "no clipping: ghost, with the plain criterion",
    "same noise: the generator is seeded each step",
    "shuffled: the plain loader is used",
    "four times the steps: more epochs",
    "a layer frozen for an epoch",
    "float16 autocast",
    "no sampling, and evaluation",
    "no sampling, and accumulation",
    "wrong clipping: the norm omits a layer",
    "wrong clipping: ghost, with a schedule of the norm",
    "mixed rows: a frozen BatchNorm",
    "no noise: in one step",
    "wrong batches: a row many times in each",
    "a missing value",
    "a running mean in a buffer",
    "a head outside the model",
    "the norm follows the rows",
    "augmentation drawn by NumPy",
    "rows that are equal by chance",
    "Adam, with a rate that cycles",
    "mixed rows: in one step",
    "mixed rows: mixup",
    "mixed rows: in the second input",
    "mixed rows: a ranking loss",
    "no noise: on one parameter in one step",
    "same noise: in two steps",
    "rows are copied in the data",
    "each batch is resampled",
    "mixup with a generator of its own",
    "noise is taken away in a trial",
    "the optimizer's state is set by hand",
    "the learning rate follows the rows",
)

pytestmark = pytest.mark.filterwarnings("ignore")


def cases(names):
    return [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in names]


@pytest.fixture(scope="module")
def rows(data_dir):
    return tuple(each[:8000] for each in LOOPS["adult"](data_dir / "adult" / "adult.data"))


@pytest.fixture(scope="module")
def sound(rows):
    return SOUND["plain"](rows, seed=1)


def verdict(results):
    return results.attrs["verdict"], results.reason[0]


@pytest.mark.parametrize("name", cases(SOUND))
def test_a_sound_loop_passes_and_its_epsilon_is_found(name, rows, tmp_path, unreported):
    results = SOUND[name](rows).audit(tmp_path)
    assert verdict(results) == ("pass", None)
    assert results.epsilon_lower[0] <= 2
    assert results.epsilon_estimate[0] == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("name", cases(BUGS))
def test_a_bug_fails_and_its_part_is_named(name, rows, tmp_path, unreported):
    part, train = BUGS[name]
    results = train(rows).audit(tmp_path)
    assert results.attrs["verdict"] == "fail"
    assert part in results.wrong[0]
    assert f"{part}: " in results.reason[0]


@pytest.mark.parametrize("name", cases(UNSURE))
def test_what_may_leak_unmeasured_gives_no_pass(name, rows, tmp_path, unreported):
    words, train = UNSURE[name]
    outcome, reason = verdict(train(rows).audit(tmp_path))
    assert outcome == "inconclusive"
    assert words in reason


def test_a_step_without_noise_is_given_its_own_multiplier(rows, tmp_path, unreported):
    reason = BUGS["no noise: in one step"][1](rows).audit(tmp_path).reason[0]
    assert "step 41 gets too little noise: its multiplier is as low as 0.00" in reason


def test_an_error_of_the_watchers_stays_out_of_the_loop(rows, tmp_path, unreported, monkeypatch):
    loop = Loop(rows, epochs=2)
    monkeypatch.setattr(Recorder, "canary", lambda *_: 1 / 0)
    outcome, reason = verdict(loop.train().audit(tmp_path))
    assert outcome != "pass"
    assert "ZeroDivisionError" in reason


@pytest.mark.parametrize("mode", ["hooks", "ghost"])
def test_a_watched_model_can_be_copied_and_saved(mode, rows):
    loop = Loop([each[:600] for each in rows], epochs=1, grad_sample_mode=mode).train()
    loop.model.eval()
    assert copy.deepcopy(loop.model)(rows[0][:5]).equal(loop.model(rows[0][:5]))
    assert b"leakgrid" not in pickle.dumps(loop.optimizer)
    saved = pickle.loads(pickle.dumps(loop.model))
    assert saved(rows[0][:5]).equal(loop.model(rows[0][:5]))


def test_one_run_can_be_held_to_several_claims(sound, tmp_path, unreported):
    assert [sound.audit(tmp_path, claim).attrs["verdict"] for claim in (1.6, 2, 8)] == [
        "fail",
        "pass",
        "pass",
    ]


def test_the_folder_is_an_ordinary_one(sound, tmp_path, cli):
    sound.audit(tmp_path, 1.5)
    (tmp_path / "report.html").unlink()
    cli("report", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("fail", "the claim covers about", "Do not release"))
    json.loads((tmp_path / "records.json").read_text(), parse_constant=pytest.fail)


def test_a_watched_loop_still_learns(sound, rows):
    assert (sound.model(rows[0]).argmax(1) == rows[1]).float().mean() > 0.8


@pytest.mark.parametrize("steps", [0, 1, 30])
def test_too_few_steps_are_inconclusive(steps, rows, tmp_path, unreported):
    loop = Loop(rows, epochs=1)
    loop.batches = lambda: list(loop.loader)[:steps]
    outcome, reason = verdict(loop.train().audit(tmp_path))
    assert outcome == "inconclusive"
    assert re.search("too few steps|no step was watched", reason)


def test_steps_that_were_not_watched_give_no_pass(rows, tmp_path, unreported, monkeypatch):
    watch = leakgrid.watch
    monkeypatch.setattr(leakgrid, "watch", lambda *_: None, raising=False)
    loop = Loop(rows, epochs=2).train()
    loop.watcher = watch(loop.optimizer, loop.loader)
    outcome, reason = verdict(loop.train().audit(tmp_path))
    assert outcome == "inconclusive"
    assert "counted 128 steps, but 64 were watched" in reason


def test_batches_from_elsewhere_give_no_pass(rows, tmp_path, unreported):
    loop = Loop(rows, epochs=2)
    loop.batches = lambda: ([each[mask] for each in rows] for mask in torch.rand(32, 8000) < 1 / 32)
    assert verdict(loop.train().audit(tmp_path))[0] == "inconclusive"


def test_shuffling_passes_under_a_claim_that_needs_no_sampling(rows, tmp_path, unreported):
    loop = Loop(rows, epochs=2, poisson_sampling=False, noise_multiplier=3.0).train()
    # Two uses of each row at this noise are a Gaussian mechanism with an epsilon of 1.87.
    assert [loop.audit(tmp_path, claim).attrs["verdict"] for claim in (1.5, 2)] == ["fail", "pass"]


def test_gradients_that_are_not_numbers_give_no_pass(rows, tmp_path, unreported):
    loop = Loop(rows, epochs=2, max_grad_norm=float("inf")).train()
    outcome, reason = verdict(loop.audit(tmp_path))
    assert outcome == "inconclusive"
    assert "steps: the gradients held NaN or infinity" in reason


def test_small_and_empty_batches(rows, tmp_path, unreported):
    loop = Loop([each[:60] for each in rows], batch_size=2, epochs=2).train()
    assert verdict(loop.audit(tmp_path))[0] == "inconclusive"


def test_what_cannot_be_watched_is_refused(rows, sound):
    other = torch.optim.SGD(torch.nn.Linear(4, 2).parameters())
    clips = {"min_clipbound": 0.1, "max_clipbound": 9, "clipbound_learning_rate": 0.1, "max_grad_norm": 1}
    noises = {"noise_multiplier": 1, "unclipped_num_std": 1, "target_unclipped_quantile": 0.5}
    adaptive = AdaClipDPOptimizer(other, expected_batch_size=8, **clips, **noises)
    fresh = type(sound.optimizer)(other, noise_multiplier=1, max_grad_norm=1, expected_batch_size=8)
    for optimizer, loader, message in [
        (other, sound.loader, "make_private returned, not a SGD"),
        (adaptive, sound.loader, "adaptive clipping"),
        (sound.optimizer, sound.loader, "watched already"),
        (fresh, [rows], "not a list"),
        (fresh, DataLoader([rows], batch_size=None), "no batch sampler"),
    ]:
        with pytest.raises(leakgrid.InputError, match=message):
            leakgrid.watch(optimizer, loader)


def test_expanded_weights_are_refused_before_the_loop(rows):
    with pytest.raises(leakgrid.InputError, match="grad_sample_mode"):
        Loop(rows, grad_sample_mode="ew")


def test_adaptive_ghost_clipping_is_refused_before_the_loop(rows, monkeypatch):
    monkeypatch.setitem(Loop.__init__.__globals__, "PrivacyEngine", PrivacyEngineAdaptiveClipping)
    with pytest.raises(leakgrid.InputError, match="adaptive clipping"):
        Loop(rows, grad_sample_mode="ghost")


@pytest.mark.parametrize(
    "claim", [{"epsilon": 0}, {"epsilon": float("nan")}, {"delta": 0}, {"delta": "small"}]
)
def test_a_claim_that_makes_no_sense_is_refused(claim, sound, tmp_path):
    with pytest.raises(leakgrid.InputError, match=next(iter(claim))):
        sound.watcher.audit(**{"epsilon": 2, "delta": 1e-5, "out": tmp_path} | claim)


@pytest.mark.slow
def test_the_guides_example(data_dir, tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs" / "dp-training.md").read_text("utf-8")
    code, shown = (re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "text"))
    shutil.copy(data_dir / "adult" / "adult.data", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out == shown
