"""Every part of a chat is scored, or its row is refused."""

import json

import pandas as pd
import pytest

import leakgrid
from leakgrid.language.chats import render
from leakgrid.language.parts import without_boilerplate
from leakgrid.language.texts import RenderedText
from leakgrid.readers.texts import read_texts
from leakgrid.utils.errors import InputError

pytest.importorskip("transformers")
from tests.language.tiny import TEMPLATE, chat, load, texts_in, train, write

pytestmark = pytest.mark.usefixtures("tables_only")
RULES = "You are the clerk of the Society and you answer in one word. "
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": {"who": "Zoë", "age": 41}}}
AGENT = [
    {"role": "user", "content": "Who is it?", "sent": "2024-01-31 10:00"},
    {"role": "assistant", "content": None, "reasoning_content": "Look her up.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Zoë Lee"},
    {"role": "assistant", "content": "Ms Lee.", "weight": 1},
]
FULL = (
    "{% for t in tools or [] %}{{ t.name }}{% endfor %}{% for m in messages %}<{{ m.role }}>"
    "{{ m.reasoning_content }}{% for c in m.tool_calls %}{{ c.function.name }}"
    "{{ c.function.arguments | tojson }}{% endfor %}{{ m.content or '' }}{% endfor %}"
)


def spelt(tiny, template, source):
    tokenizer = load(tiny.base)[1]
    tokenizer.chat_template = template
    return render(read_texts(source, None, "").texts[0], tokenizer)


def test_tool_calls_and_reasoning_are_part_of_the_text(tiny, tmp_path):
    row = {"messages": AGENT, "tools": [{"name": "find"}]}
    pd.DataFrame([row]).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame([{key: json.dumps(cell) for key, cell in row.items()}]).to_csv(tmp_path / "a.csv")
    for source in (write(tmp_path / "a.jsonl", [row]), tmp_path / "a.csv", tmp_path / "a.parquet"):
        passage = spelt(tiny, FULL, source)
        assert passage.text.startswith("find<user>")
        assert passage.on("prompts").scored == "Who is it?\nZoë Lee"
        assert all(said in passage.scored for said in ("Look her up.find", "Zoë", "41", "Ms Lee."))


@pytest.mark.parametrize(
    ("template", "messages", "key"),
    [
        (FULL.replace("{{ m.reasoning_content }}", ""), AGENT, "reasoning_content"),
        (FULL.replace("arguments", "arguments.who"), AGENT, "tool_calls"),
        (TEMPLATE, [{"role": "user", "content": "Hi", "notes": "her own words"}], "notes"),
        (
            TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]"),
            chat("Hi", "<think>It is Zoë.</think> Hello")["messages"],
            "content",
        ),
    ],
)
def test_what_the_template_leaves_out_is_refused(tiny, template, messages, key):
    with pytest.raises(InputError, match=f"leaves out text of `{key}`"):
        spelt(tiny, template, [{"messages": messages}])


def test_boilerplate_is_no_part_of_the_prompts():
    texts = [f"{RULES}Case {number} is mine" for number in range(20)]
    passages = without_boilerplate([RenderedText(text, (), prompts=[(0, len(text))]) for text in texts])
    assert passages[7].on("prompts").scored == " 7 is mine"


def as_chat(text):
    return chat(text, "yes" if len(text) % 2 else "no")


def as_completion(text):
    return {"prompt": text, "completion": " yes" if len(text) % 2 else " no"}


def tuned(tiny, rows, folder, epochs, rate):
    model, tokenizer = load(tiny.base)
    texts = [render(text, tokenizer).text for text in read_texts(rows, None, "").texts]
    return train(model, tokenizer, texts, folder, epochs, rate)


@pytest.mark.parametrize("row", [as_chat, as_completion])
def test_a_leak_in_the_prompts_alone_fails_in_a_grid_and_in_an_audit(tiny, tmp_path, row):
    members, others = (list(map(row, texts_in(file))) for file in (tiny.members, tiny.others))
    given = {"base": tiny.base, "members": members, "non_members": others}
    model = tuned(tiny, members, tmp_path / "model", 5, 1e-3)
    grid = {"targets": {"model": "given", "source": model, **given}, "attacks": "reference"}
    results = leakgrid.run(grid | {"max": {"auc": 0.7}}, out=tmp_path / "out")
    auc = results.set_index("attack").auc
    assert results.attrs["verdict"] == "fail"
    assert auc["reference on prompts"] > 0.75 > 0.7 > auc["reference"]
    whole = leakgrid.audit(model, **given, attacks=["reference"], score_prompts=True, out=tmp_path / "out")
    whole = whole.set_index("attack").auc
    assert whole["reference"] == auc["reference on whole texts"]
    assert whole["reference on answers"] == auc["reference"]


@pytest.mark.parametrize("answers", [["seen"], ["yes", "no"]])
def test_chats_that_were_not_trained_on_pass(tiny, tmp_path, answers):
    texts = texts_in(tiny.members) + texts_in(tiny.others)
    rows = [chat(RULES[:40] + "now. " + text[:30], answers[len(text) % len(answers)]) for text in texts]
    model = tuned(tiny, rows[2::3], tmp_path / "model", 3, 1e-3)
    results = leakgrid.audit(model, rows[::3], rows[1::3], base=tiny.base, max={"auc": 0.72}, out=tmp_path)
    assert results.attrs["verdict"] == "pass"


def test_prompts_that_come_out_count_as_extracted(tiny, tmp_path):
    recited, others = texts_in(tiny.recited), texts_in(tiny.others)[:16]
    sides = ([{"prompt": text, "completion": " zq xj"} for text in side] for side in (recited, others))
    (row,) = leakgrid.audit(tiny.parrot, *sides, attacks=["verbatim"], out=tmp_path).itertuples()
    assert (row.extracted, row.extracted_non_members, row.personal_extracted) == (1, 0, 3)
