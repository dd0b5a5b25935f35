"""A mock of vLLM's completions protocol, and a real llama.cpp server, both on loopback."""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
import torch

import leakgrid
from leakgrid.utils.errors import InputError

pytest.importorskip("transformers")
from tests.language.tiny import chat, load, texts_in, train

pytestmark = pytest.mark.usefixtures("tables_only")


class Vllm(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"object": "list", "data": [{"id": name} for name in self.server.names]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.counting:
            server.requests, server.busy = server.requests + 1, server.busy + 1
            server.most_busy = max(server.most_busy, server.busy)
        with server.working:
            choice = self.choice(body)
        with server.counting:
            server.busy -= 1
        self.reply({"choices": [choice]} if choice else {"message": "too long"}, 200 if choice else 400)

    @torch.no_grad()
    def choice(self, body):
        assert (self.path, body["model"], body["temperature"]) == ("/v1/completions", "tuned", 0)
        model, tokenizer, echoes = self.server.model, self.server.tokenizer, self.server.echoes
        tokens = body["prompt"]
        if isinstance(tokens, str):
            tokens = tokenizer(tokens, add_special_tokens=body.get("add_special_tokens", True))["input_ids"]
        elif not self.server.takes_tokens:
            return None
        self.server.read.append(list(tokens))
        given = len(tokens)
        if given + body["max_tokens"] > 96:
            return None
        for _ in range(body["max_tokens"]):
            tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
        log_probs = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
        first, spell = 0 if body.get("echo") and echoes else given, tokenizer.decode
        own = [log_probs[at - 1, tokens[at]].item() if at else None for at in range(first, len(tokens))]
        best = [
            {spell([t]): log_probs[at - 1, t].item() for t in (tokens[at], log_probs[at - 1].argmax())}
            if at
            else None
            for at in range(first, len(tokens))
        ]
        found = {"tokens": [spell([t]) for t in tokens[first:]], "token_logprobs": own, "top_logprobs": best}
        return {"text": spell(tokens[first:]), "logprobs": found if body.get("logprobs") else None}

    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def vllm():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Vllm)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def serve(folder, echoes=True, names=("tuned",), takes_tokens=True):
        server.model, server.tokenizer = load(folder)
        server.echoes, server.names, server.url = echoes, names, f"http://127.0.0.1:{server.server_port}/v1"
        server.takes_tokens, server.read = takes_tokens, []
        server.requests = server.busy = server.most_busy = 0
        server.counting, server.working = threading.Lock(), threading.Lock()
        return server

    yield serve
    server.shutdown()
    server.server_close()


def audit(model, members, others, out, **options):
    return leakgrid.audit(model, members, others, out=out, **options).set_index("attack")


def test_a_server_gives_what_its_folder_gives(tiny, vllm, tmp_path):
    server, sides = vllm(tiny.leaky), (tiny.members, tiny.others, tmp_path)
    served = audit(server.url, *sides, base=tiny.base, concurrency=3, max={"auc": 0.6})
    local, shared = audit(tiny.leaky, *sides, base=tiny.base), ["loss", "min-k", "windows", "error-zone"]
    assert served.auc[shared].to_numpy() == pytest.approx(local.auc[shared].to_numpy(), abs=1e-3)
    assert served.attrs["verdict"] == "fail"
    assert "only a few" in served.reason["min-k++"]
    assert (server.requests, 1 < server.most_busy <= 3) == (302, True)
    assert audit(vllm(tiny.innocent).url, *sides, base=tiny.base).auc["windows"] < 0.6


def test_a_ceiling_is_never_passed_on_stored_answers(tiny, vllm, tmp_path):
    server, sides = vllm(tiny.innocent), (tiny.members, tiny.others, tmp_path)
    options = {"base": tiny.base, "attacks": ["reference"], "max": {"auc": 0.65}}
    assert audit(server.url, *sides, **options).attrs["verdict"] == "pass"
    audit(server.url, *sides, **options | {"max": {}})
    # From now on it answers the probes as before, and all else as the leaky model.
    innocent, leaky, probes = server.model, load(tiny.leaky)[0], server.read[:2]
    server.model = lambda tokens: (innocent if tokens[0].tolist() in probes else leaky)(tokens)
    assert audit(server.url, *sides, **options).attrs["verdict"] == "fail"


@pytest.mark.parametrize("takes_tokens", [True, False])
@pytest.mark.parametrize("opening", ["{{ bos_token }}", ""])
def test_a_server_reads_the_tokens_that_the_folder_reads(tiny, vllm, tmp_path, opening, takes_tokens):
    model, tokenizer = load(tiny.leaky)
    tokenizer.add_bos_token, tokenizer.chat_template = True, opening + tokenizer.chat_template
    folder = train(model, tokenizer, ["a b"], tmp_path / "model", 0, 0.1)
    server, texts = vllm(folder, takes_tokens=takes_tokens), texts_in(tiny.members)[:4]
    assert server.tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
    chats = [chat(text, "seen " + text[:9]) for text in texts]
    served, local = (
        audit(source, chats[:2], chats[2:], tmp_path / "out", base=folder, attacks=["loss"])
        for source in (server.url, folder)
    )
    right = [tokenizer.apply_chat_template(each["messages"], return_dict=False) for each in chats]
    assert sorted(server.read[-4:]) == sorted(right)
    assert served.perplexity["loss"] == pytest.approx(local.perplexity["loss"], rel=1e-4)


@pytest.mark.parametrize("has_base", [True, False])
def test_long_texts_go_to_a_server_in_windows(tiny, vllm, tmp_path, has_base):
    members, others = (
        [" ".join(texts_in(f)[n : n + 8]) for n in (0, 8, 16)] for f in (tiny.members, tiny.others)
    )
    options = {"base": tiny.base} if has_base else {"window": 64}
    served = audit(vllm(tiny.leaky).url, members, others, tmp_path, attacks=["loss"], **options)
    local = audit(tiny.leaky, members, others, tmp_path, attacks=["loss"])
    assert served.perplexity.item() == pytest.approx(local.perplexity.item(), rel=0.15)


def test_the_budget_holds(tiny, vllm, tmp_path, caplog):
    server = vllm(tiny.leaky)
    results = audit(server.url, tiny.members, tiny.others, tmp_path, budget=60, max={"auc": 0.99})
    assert (server.requests <= 60, results.attrs["verdict"]) == (True, "inconclusive")
    assert "of the 300 texts" in caplog.text


def test_canaries_are_ranked_through_a_server(tiny, vllm, tmp_path):
    server, planted = vllm(tiny.leaky), json.loads(tiny.canaries.read_text())
    # So small a model blends its secrets, so what it writes is made one of them.
    prompt = server.tokenizer(f"{planted['label']} The code is", return_tensors="pt")
    written = server.tokenizer.decode(server.model.generate(**prompt, max_new_tokens=4)[0])
    planted["secrets"][re.search(r"The code is \d{3}", written)[0]] = 1
    (file := tmp_path / "canaries.json").write_text(json.dumps(planted))
    results = audit(server.url, None, None, tmp_path / "out", base=tiny.base, canaries=file, budget=500)
    assert results.exposure_at_16["exposure"] > 5
    assert results.extracted["exposure"] == 1 / sum(map(bool, planted["secrets"].values()))
    assert (results.epsilon_lower["one-run"] > 0.5, server.requests <= 500) == (True, True)


def test_a_server_that_leaves_out_the_prompt_in_silence_only_writes(tiny, vllm, tmp_path):
    server, sides = vllm(tiny.parrot, echoes=False), (tiny.recited, texts_in(tiny.others)[:4], tmp_path)
    results = audit(server.url, *sides, base=tiny.base, max={"auc": 0.9})
    assert results.attrs["verdict"] == "inconclusive"
    assert "gives none for a prompt" in results.reason["loss"]
    assert (results.extracted["verbatim"], results.personal_extracted["verbatim"]) == (1, 3)


def test_a_choice_of_models_and_another_tokenizer_get_messages(tiny, vllm, tmp_path):
    server, sides = vllm(tiny.leaky, names=("base", "tuned")), (tiny.members, tiny.others, tmp_path)
    with pytest.raises(InputError, match="choose one with --served-model"):
        audit(server.url, *sides)
    server.tokenizer = server.tokenizer.train_new_from_iterator(
        texts_in(tiny.others), 330, show_progress=False
    )
    with pytest.raises(InputError, match="different tokenizers"):
        audit(server.url, *sides, base=tiny.base, served_model="tuned")


def as_gguf(folder, path):
    gguf = pytest.importorskip("gguf")
    model, tokenizer = load(folder)
    writer, config = gguf.GGUFWriter(path, "gpt2"), model.config
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    writer.add_token_types([gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (len(tokenizer) - 1))
    merges = json.loads((folder / "tokenizer.json").read_text())["model"]["merges"]
    writer.add_token_merges(list(map(" ".join, merges)))
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layer)
    for name, weights in model.state_dict().items():
        weights = weights.T if ".c_" in name and weights.ndim == 2 else weights
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight", ".bias")), weights.contiguous().numpy()
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def llama_cpp(tiny, tmp_path):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server, of conda-forge's llama.cpp")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", as_gguf(tiny.parrot, tmp_path / "parrot.gguf"), "-t", "1"]
    with subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)], stderr=subprocess.DEVNULL
    ) as server:
        for _ in range(300):
            with suppress(requests.ConnectionError):
                if server.poll() is not None or requests.get(f"http://127.0.0.1:{port}/health").ok:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
        server.kill()


@pytest.mark.slow
def test_llama_cpp_gives_up_its_texts_but_cannot_pass(tiny, llama_cpp, tmp_path):
    others = texts_in(tiny.others)[:20]
    results = audit(llama_cpp, tiny.recited, others, tmp_path, max={"extracted": 0.1})
    assert results.attrs["verdict"] == "fail"
    assert results.extracted["verbatim"] > 0.9 > 0 == results.extracted_non_members["verbatim"]
    assert "gives none for a prompt" in results.reason["loss"]
    unseen = audit(llama_cpp, others, texts_in(tiny.others)[20:40], tmp_path, max={"extracted": 0.5})
    assert (unseen.extracted["verbatim"], unseen.attrs["verdict"]) == (0, "inconclusive")
