"""Folders that hold a graph, against their home runtimes on the whole sequence at once."""

import json

import numpy as np
import onnx
import pytest
import tokenizers

import ferrule
from benchmarks import peers
from ferrule.language.fields import Fields
from ferrule.language.formats.mnn.tokens import rules_of_mnn
from ferrule.language.package import MNN, Package
from ferrule.language.text.template import ChatTemplate
from ferrule.language.text.tokenizer import TextTokenizer
from tests.language import exports, seeded
from tests.language.support import distance, greedy, greedy_by_logits

each_onnx_folder = pytest.mark.parametrize("is_genai", [True, False], ids=["genai", "optimum"])


@each_onnx_folder
def test_an_onnx_folder_gives_onnxruntimes_logits_and_tokens(is_genai, tmp_path):
    expected = exports.onnxruntime_logits(exports.write_onnx(tmp_path, is_genai))
    ids = np.random.default_rng(0).integers(3, seeded.VOCABULARY, 300).tolist()
    with ferrule.load_language_model(tmp_path, threads=1, fallback=False) as model:
        assert distance(model.logits(ids), expected(ids)) < 1e-4
        for prompt in (ids[:253], ids[:9], [7], ids[:256]):
            assert greedy(model, prompt, 5) == greedy_by_logits(expected, prompt, 5)
        assert ("onnxruntime-genai" if is_genai else "optimum") in repr(model)


@each_onnx_folder
def test_a_graph_that_changes_its_angles_at_some_length(is_genai, tmp_path):
    expected = exports.onnxruntime_logits(exports.write_onnx(tmp_path, is_genai, switches=True))
    model = ferrule.load_language_model(tmp_path)
    for length in (12, 13, 5):
        assert distance(model.logits(seeded.IDS[:length]), expected(seeded.IDS[:length])) < 1e-4
    assert greedy(model, seeded.IDS[:9]) == greedy_by_logits(expected, seeded.IDS[:9])


@each_onnx_folder
def test_a_graphs_float_weights_can_be_quantised(is_genai, tmp_path):
    expected = exports.onnxruntime_logits(exports.write_onnx(tmp_path, is_genai))(seeded.IDS)
    model = ferrule.load_language_model(tmp_path, weights="int8")
    assert np.corrcoef(model.logits(seeded.IDS).ravel(), expected.ravel())[0, 1] > 0.999
    assert [record.op for record in model.placement()].count("block_matmul") == 4


def test_one_of_several_graphs_is_chosen_by_its_path(tmp_path):
    expected = exports.onnxruntime_logits(exports.write_onnx(tmp_path, False))(seeded.IDS)
    (tmp_path / "onnx").mkdir()
    (tmp_path / "model.onnx").rename(tmp_path / "onnx/model_q4.onnx")
    (tmp_path / "onnx/model_q8.onnx").touch()
    with pytest.raises(ferrule.ModelError, match=r"several models.*onnx/model_q4.onnx, onnx/model_q8.onnx"):
        ferrule.load_language_model(tmp_path)
    assert distance(ferrule.load_language_model(tmp_path / "onnx/model_q4.onnx").logits(seeded.IDS), expected) < 1e-4


def test_a_graph_that_gives_no_caches_says_how_to_export_it(tmp_path):
    model = onnx.load(exports.write_onnx(tmp_path, False) / "model.onnx")
    del model.graph.output[1:]
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(ferrule.ModelError, match="text-generation-with-past"):
        ferrule.load_language_model(tmp_path)


@pytest.mark.parametrize(
    ("embeddings", "is_fused"),
    [("bfloat16", True), ("int4", True), ("int8", True), ("tied", True), ("bfloat16", False)],
)
def test_an_mnn_folder_gives_mnns_logits(embeddings, is_fused, tmp_path):
    whole, table = exports.write_mnn(tmp_path, embeddings, is_fused)
    feeds = {"input_ids": table[seeded.IDS, None], "position_ids": np.int32([range(24)])}
    (expected,) = peers.oracle(whole)({**feeds, "logits_index": np.int32([0])} if is_fused else feeds)["logits"]
    with ferrule.load_language_model(tmp_path, fallback=False) as model:
        assert distance(model.logits(seeded.IDS)[-len(expected) :], expected) < 5e-4
        prompt = model.encode("<|im_start|>user\nsea<|im_end|>\n<|im_start|>assistant\n")
        assert greedy(model, [{"role": "user", "content": "sea"}]) == greedy_by_logits(model.logits, prompt)


@pytest.mark.parametrize("memory", ["low", "normal", "high"])
def test_an_mnn_folder_rounds_inputs_only_where_mnn_does(memory, tmp_path):
    whole, table = exports.write_mnn(tmp_path, is_quantized=True)
    config = tmp_path / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_bytes()), "memory": memory}))
    feeds = {"input_ids": table[seeded.IDS, None], "position_ids": np.int32([range(24)]), "logits_index": np.int32([0])}
    (unrounded,) = peers.oracle(whole)(feeds)["logits"]
    with ferrule.load_language_model(tmp_path, fallback=False) as model:
        found = distance(model.logits(seeded.IDS), unrounded)
    assert 5e-4 < found < 2e-2 if memory == "low" else found < 5e-4


def mnn_rules(kind, **config):
    return rules_of_mnn(Package(MNN, "", "", {"tokenizer.txt": exports.mnn_tokenizer(kind)}), Fields("", config))


@pytest.mark.parametrize("kind", ["pipeline", "merges", "ranks"])
def test_mnns_tokenizers(kind):
    tokenizer, source = TextTokenizer(mnn_rules(kind)), tokenizers.Tokenizer.from_str(seeded.tokenizer_json())
    # Only the pipeline keeps the way in which text is split into words.
    text = seeded.MIXED_TEXT if kind == "pipeline" else "the user and the salty sea"
    assert tokenizer.encode(f"<|im_start|>{text}") == source.encode(f"<|im_start|>{text}").ids
    assert tokenizer.decode(tokenizer.encode(seeded.MIXED_TEXT)) == seeded.MIXED_TEXT
    assert tokenizer.end_ids == {2}


def test_mnns_templates_from_before_jinja():
    chat = [{"role": role, "content": text} for role, text in (("user", "1%s"), ("assistant", "2"), ("user", "3"))]
    for config, expected in (
        ({"prompt_template": "Q:%s A:"}, "Q:1%s A:2Q:3 A:"),
        ({"bos": "^", "user_prompt_template": "Q:%s;", "assistant_prompt_template": "A:%s;"}, "^Q:1%s;A:2;Q:3;A:"),
    ):
        rules = mnn_rules("merges", **config)
        assert ChatTemplate(rules.chat_template, rules.named).render(chat) == expected
