"""Audits of Hugging Face classifiers. Their answers are held to those of the library itself."""

import datasets
import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from PIL import Image

import leakgrid
from leakgrid import InputError
from leakgrid.benchmark.grid import given_model
from leakgrid.benchmark.publishing import read_results
from leakgrid.gate.fit import misordered
from leakgrid.models.outputs.predictions import Predictions
from leakgrid.targets.given.loaded import LoadedModel
from tests import checkpoints as tiny
from tests.checkpoints import NAMES, saved

pytestmark = pytest.mark.usefixtures("unreported")
MEMBERS, OTHERS = tiny.texts(300), tiny.texts(300, seed=1)


def train(rows, labels):
    return tiny.fitted(tiny.bert(), rows, labels)


@pytest.fixture(scope="module")
def model():
    return train(MEMBERS.text, MEMBERS.label)


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return saved(tmp_path_factory.mktemp("intents"), model, tiny.tokenizer())


@pytest.fixture
def predicted(tmp_path):
    def predictions(source, members=MEMBERS, non_members=OTHERS, **options):
        given = given_model(options | {"source": source, "members": members, "non_members": non_members})
        with LoadedModel(given, 0, tmp_path, "cpu") as loaded:
            return loaded.data.predictions

    return predictions


@torch.no_grad()
def own_scores(model, **cut):
    batch = tiny.tokenizer()([*MEMBERS.text, *OTHERS.text], padding=True, return_tensors="pt", **cut)
    return model.eval()(**batch).logits.softmax(1).numpy()


def assert_same(predictions, scores):
    np.testing.assert_allclose(predictions.probabilities, scores, atol=1e-4)


def numbered(rows):
    return rows.assign(label=rows.label.map(NAMES.index))


FORMS = {
    "rows.csv": lambda rows, path: rows.to_csv(path),
    "semicolons.csv": lambda rows, path: rows.rename(columns=str.upper).to_csv(path, sep=";", index=False),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
    "rows.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "numbers.jsonl": lambda rows, path: numbered(rows).to_json(path, orient="records", lines=True),
    "numbers.csv": lambda rows, path: numbered(rows).to_csv(path, index=False),
    "a Dataset": lambda rows, path: datasets.Dataset.from_pandas(rows),
    "a Dataset of class labels": lambda rows, path: datasets.Dataset.from_pandas(numbered(rows)).cast_column(
        "label", datasets.ClassLabel(names=NAMES)
    ),
    "a pair": lambda rows, path: (list(rows.text), list(rows.label)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_rows_gives_the_models_own_answers(form, model, folder, predicted, tmp_path):
    paths = [tmp_path / f"{side} {form}" for side in "ab"]
    sides = [FORMS[form](rows, path) or path for rows, path in zip((MEMBERS, OTHERS), paths, strict=True)]
    found = predicted(folder, *sides)
    assert_same(found, own_scores(model))
    assert [NAMES[label] for label in found.labels] == [*MEMBERS.label, *OTHERS.label]


def test_a_pipeline_is_asked_as_its_folder_is_and_left_as_it_was(model, predicted):
    pipeline = transformers.pipeline("text-classification", model, tokenizer=tiny.tokenizer())
    scores = own_scores(model)
    model.train()
    found = predicted(pipeline)
    assert model.training
    assert_same(found, scores)
    assert found.classes == tuple(NAMES)


def test_texts_are_cut_where_the_training_cut_them(model, folder, predicted):
    assert_same(predicted(folder, window=8), own_scores(model, truncation=True, max_length=8))
    assert len(predicted(folder, MEMBERS.assign(text=MEMBERS.text + " w5" * 100))) == 600


@pytest.mark.parametrize("task", ["SEQ_CLS", None])
def test_an_adapter_goes_upon_its_base(task, predicted, tmp_path):
    base = saved(tmp_path / "base", tiny.bert("BertModel", id2label={0: "a", 1: "b"}), tiny.tokenizer())
    fresh = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    fresh.resize_token_embeddings(len(tiny.WORDS) + 4)  # As when a token for padding is added.
    config = peft.LoraConfig(task_type=task, target_modules=["query"], modules_to_save=["classifier"])
    adapted = tiny.fitted(peft.get_peft_model(fresh, config), MEMBERS.text, MEMBERS.label, steps=5)
    adapter = saved(tmp_path / "adapter", adapted)
    assert_same(predicted(adapter, numbered(MEMBERS), numbered(OTHERS)), own_scores(adapted))
    base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="give --base"):
        predicted(adapter)
    assert len(predicted(adapter, numbered(MEMBERS), numbered(OTHERS), base=tmp_path / "moved")) == 600


def test_an_adapter_that_did_not_save_its_head_is_refused(predicted, tmp_path):
    base = saved(tmp_path / "base", tiny.bert("BertModel"), tiny.tokenizer())
    fresh = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    adapter = saved(
        tmp_path / "adapter", peft.get_peft_model(fresh, peft.LoraConfig(target_modules=["query"]))
    )
    with pytest.raises(InputError, match="lacks 2 weights, such as classifier"):
        predicted(adapter)


@pytest.mark.parametrize("sizes", [[(12, 12)], [(30, 24), (18, 40)], [(64, 64)]], ids=str)
@pytest.mark.parametrize("form", ["folder", "pipeline", "Dataset", "paths", "adapter"])
def test_pictures_go_through_the_models_own_processor_once(sizes, form, predicted, tmp_path):
    model, processor = tiny.vit(), tiny.image_processor()
    files = [tiny.pictures(tmp_path / side, 12, sizes, seed) for seed, side in enumerate("ab")]
    source, sides = saved(tmp_path / "model", model, processor), [tmp_path / "a", tmp_path / "b"]
    tables = [pd.DataFrame({"image": map(str, f), "label": [path.parent.name for path in f]}) for f in files]
    if form == "pipeline":
        source = transformers.pipeline("image-classification", model, image_processor=processor)
    elif form == "Dataset":
        sides = [
            datasets.Dataset.from_dict(t.to_dict("list")).cast_column("image", datasets.Image())
            for t in tables
        ]
    elif form == "paths":
        sides = [side.with_suffix(".csv") for side in sides]
        for table, side in zip(tables, sides, strict=True):
            table.assign(image=table.image.str.removeprefix(f"{tmp_path}/")).to_csv(side, index=False)
    elif form == "adapter":
        config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        model = peft.get_peft_model(type(model).from_pretrained(source), config).eval()
        source = saved(tmp_path / "adapter", model)
    batch = processor([Image.open(path) for side in files for path in side], return_tensors="pt")
    found = predicted(source, *sides)
    np.testing.assert_allclose(found.probabilities, model(**batch).logits.softmax(1).detach(), atol=1e-6)
    assert found.classes == tuple(NAMES)


@pytest.mark.parametrize("returns", ["model", "folder"])
def test_a_classifier_that_memorised_its_texts_fails(returns, folder, tmp_path):
    def saving(rows, labels):
        return saved(tmp_path / str(hash(tuple(rows))), train(rows, labels))

    sides = [
        rows.assign(ward=np.arange(300) % 2, who=rows.index + n) for n, rows in [(0, MEMBERS), (300, OTHERS)]
    ]
    options = {"train": train if returns == "model" else saving, "references": 4, "groups": ["ward"]}
    results = leakgrid.audit(folder, *sides, max={"auc": 0.55}, out=tmp_path, person="who", **options)
    lira = results.set_index("attack").loc["lira"]
    assert results.attrs["verdict"] == "fail"
    assert min(lira.auc, lira.control_auc, lira.person_auc, lira.worst_group_auc) > 0.6


def test_one_that_learnt_only_the_rule_passes_with_references_and_not_without(tmp_path):
    def briefly(rows, labels):
        return tiny.fitted(tiny.bert(), [row.split()[0] + " w9" for row in rows], labels, steps=15)

    sides = tiny.texts(1000), tiny.texts(1000, seed=1)
    folder = saved(tmp_path / "model", briefly(sides[0].text, sides[0].label), tiny.tokenizer())
    for options, verdict in (({}, "inconclusive"), ({"train": briefly, "references": 8}, "pass")):
        results = leakgrid.audit(folder, *sides, max={"auc": 0.6}, out=tmp_path, **options)
        assert results.attrs["verdict"] == verdict


def test_a_tokenizer_that_was_trained_on_the_members_gives_them_away(model, tmp_path):
    sides = [
        rows.assign(text=rows.text + [f" name{n}x{row}" for row in rows.index])
        for n, rows in enumerate((MEMBERS, OTHERS))
    ]
    words = [*tiny.WORDS, *(text.split()[-1] for text in sides[0].text)]
    model = tiny.bert()
    model.resize_token_embeddings(len(words) + 3)
    leakgrid.audit(saved(tmp_path / "model", model, tiny.tokenizer(words)), *sides, out=tmp_path)
    assert "it lists 300 of their values" in str(read_results(tmp_path).records[0].stored_rows)


def test_several_labels_are_matched_by_their_names(predicted, tmp_path):
    model = tiny.bert(problem_type="multi_label_classification")
    sides = [rows[["text"]].join(pd.get_dummies(rows.label)) for rows in (MEMBERS, OTHERS)]
    found = predicted(saved(tmp_path, model, tiny.tokenizer()), *sides, label=sorted(NAMES))
    logits = model(**tiny.tokenizer()(MEMBERS.text[0], return_tensors="pt")).logits[0]
    assert found.probabilities[0] == pytest.approx(logits.sigmoid()[[1, 2, 0]].tolist(), abs=1e-5)


def test_a_column_that_plainly_names_people_blocks_the_pass(folder, tmp_path):
    sides = [
        rows.assign(patient=[f"{n}-{row // 5}" for row in rows.index])
        for n, rows in enumerate((MEMBERS, OTHERS))
    ]
    assert "--person patient" in leakgrid.audit(folder, *sides, attacks=["loss"], out=tmp_path).reason[0]


def test_a_regressor_gives_its_values(predicted, tmp_path):
    model = tiny.bert(id2label={0: "LABEL_0"}, problem_type="regression")
    sides = [rows.assign(label=rows.text.str.len() / 7) for rows in (MEMBERS, OTHERS)]
    found = predicted(saved(tmp_path, model, tiny.tokenizer()), *sides)
    value = model(**tiny.tokenizer()(MEMBERS.text[0], return_tensors="pt")).logits.item()
    assert (found.kind, found.probabilities[0, 0]) == ("values", pytest.approx(value, abs=1e-5))


def test_a_roberta_reads_no_more_tokens_than_it_has_positions(predicted, tmp_path):
    config = transformers.RobertaConfig(
        max_position_embeddings=34, id2label=dict(enumerate(NAMES)), **tiny.SMALL
    )
    folder = saved(tmp_path, transformers.RobertaForSequenceClassification(config), tiny.tokenizer())
    assert len(predicted(folder, MEMBERS.assign(text=MEMBERS.text + " w5" * 40))) == 600


def test_two_rare_classes_whose_order_was_guessed_wrongly_block_the_pass():
    labels = np.repeat([0, 1, 2], [900, 40, 40])

    def warning(answers):
        members = np.ones(len(labels), bool)
        return misordered(
            Predictions(np.eye(3)[answers][labels], labels, members, NAMES, "probabilities", str)
        )

    assert "'pear', 'fig', 'apple'" in str(warning([0, 2, 1]))
    assert warning([0, 1, 2]) is warning([0, 0, 1]) is warning([0, 2, 2]) is None


def t5():
    return transformers.T5ForConditionalGeneration(
        transformers.T5Config(d_model=8, d_ff=8, num_layers=1, vocab_size=9)
    )


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda: tiny.bert("BertForMaskedLM"), "a masked language model"),
        (t5, "a sequence-to-sequence model"),
        (lambda: tiny.bert("BertForTokenClassification"), "a classifier of tokens"),
        (lambda: tiny.bert("BertModel"), "an encoder with no head"),
        (lambda: tiny.vit("ViTModel"), "an encoder with no head"),
    ],
)
def test_other_models_are_refused_as_what_they_are(build, kind, predicted, tmp_path):
    with pytest.raises(InputError, match=f"is {kind}"):
        predicted(saved(tmp_path, build(), tiny.tokenizer()))


def test_a_pipeline_of_another_task_is_refused_as_what_it_is(predicted):
    (masking := tiny.tokenizer()).mask_token = "[UNK]"
    with pytest.raises(InputError, match="is a masked language model"):
        predicted(transformers.pipeline("fill-mask", tiny.bert("BertForMaskedLM"), tokenizer=masking))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"members": MEMBERS.rename(columns={"text": "query"})}, "no column 'text'.*--text"),
        ({"members": MEMBERS.rename(columns={"label": "intent"})}, "no column 'label'.*'intent'"),
        ({"members": MEMBERS.assign(label="plum")}, "the label 'plum' has no score column"),
        ({"members": (np.zeros((300, 4)), MEMBERS.label)}, "classifies texts"),
        ({"source": tiny.bert()}, "as a pipeline, or as its folder"),
        ({"pixels": "0..1"}, "--pixels cannot be used here"),
        ({"canaries": "canaries.json"}, "--canaries cannot be used here"),
    ],
)
def test_bad_input_is_named(change, message, folder, predicted):
    with pytest.raises(InputError, match=message):
        predicted(**{"source": folder} | change)


def test_a_folder_without_its_tokenizer_is_refused(model, predicted, tmp_path):
    with pytest.raises(InputError, match="has no tokenizer"):
        predicted(saved(tmp_path, model))
