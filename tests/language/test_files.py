"""What is refused, and the files as people save them."""

import json

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import ferrule
from tests.language import seeded
from tests.language.support import greedy

CHAT = [{"role": "user", "content": "é"}]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mamba"}, "architecture is 'mamba'.*Llama, Mistral"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised by 'awq'"),
        ({"rope_scaling": {"rope_type": "mrope"}}, "type 'mrope'"),
        ({"hidden_act": "xielu"}, "activation is 'xielu'"),
        ({"hidden_act": "\ud800"}, "must be text"),
        ({"hidden_size": "64"}, "'hidden_size' in config.json must be a whole number"),
        ({"num_hidden_layers": 3}, "lacks the tensor 'layers.2"),
        ({"num_hidden_layers": 1}, "no place for, such as 'layers.1"),
        ({"num_key_value_heads": 4}, r"k_proj.weight' has the shape \(32, 64\).*\(64, 64\)"),
        ({"tie_word_embeddings": False}, "lacks the tensor 'lm_head.weight'"),
    ],
)
def test_a_configuration_that_cannot_be_run_is_named(changes, words, tmp_path):
    (seeded.write_folder(tmp_path) / "config.json").write_text(json.dumps(seeded.config_of("llama", **changes)))
    with pytest.raises(ferrule.ModelError, match=words):
        ferrule.load_language_model(tmp_path)


def test_a_gguf_file_of_another_architecture_or_type_is_named(tmp_path):
    path = seeded.write_gguf(
        tmp_path / "m.gguf", encode=lambda values: (np.zeros((len(values), 36), np.uint8), Type.IQ4_NL)
    )
    with pytest.raises(ferrule.ModelError, match=r"type IQ4_NL.*Q4_0"):
        ferrule.load_language_model(path)
    path.write_bytes(path.read_bytes().replace(b"llama", b"mamba"))
    with pytest.raises(ferrule.ModelError, match="architecture is 'mamba'"):
        ferrule.load_language_model(path)


@pytest.mark.parametrize("name", ["model.safetensors", "m.gguf"])
def test_a_download_that_failed_is_named(name, tmp_path):
    seeded.write_gguf(seeded.write_folder(tmp_path) / "m.gguf")
    whole = (tmp_path / name).read_bytes()
    for contents, words in [(whole[:-99], "cut short"), (whole[:99], "cut short"), (b"version https://git-lfs", "LFS")]:
        (tmp_path / name).write_bytes(contents)
        with pytest.raises(ferrule.ModelError, match=words):
            ferrule.load_language_model(tmp_path / name)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([], "holds no language model"),
        (["config.json"], "no weights"),
        (["config.json", "pytorch_model.bin"], "PyTorch pickles"),
        (["model.safetensors"], "no config.json"),
        (["config.json", "model-00001-of-00002.safetensors"], "index.json' is missing"),
        (["a-Q4_0.gguf", "a-Q8_0.gguf"], "several models.*a-Q4_0.gguf, a-Q8_0.gguf"),
    ],
)
def test_a_folder_that_lacks_something_says_what(names, words, tmp_path):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(ferrule.ModelError, match=words):
        ferrule.load_language_model(tmp_path)


def test_a_shard_outside_the_folder_is_refused(llama_folder, tmp_path):
    seeded.write_text_files(tmp_path, seeded.config_of("llama"))
    index = {"weight_map": {"model.norm.weight": str(llama_folder / "model.safetensors")}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ferrule.ModelError, match="outside the model's folder"):
        ferrule.load_language_model(tmp_path)


def test_the_other_function_is_named(llama_folder, tmp_path):
    gguf = seeded.write_gguf(tmp_path / "m.gguf")
    for source in (llama_folder, llama_folder / "model.safetensors", gguf, "hf://owner/repo"):
        with pytest.raises(ferrule.ModelError, match="load_language_model"):
            ferrule.load(source)
    with pytest.raises(ferrule.ModelError, match="write hf://owner/repo"):
        ferrule.load_language_model("owner/repo")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_files_as_windows_saves_them(llama, encoding, tmp_path):
    (seeded.write_folder(tmp_path) / "chat_template.jinja").write_text(seeded.TEMPLATE + "\n")
    for path in [*tmp_path.glob("*.json"), tmp_path / "chat_template.jinja"]:
        text = path.read_text(encoding="utf-8")
        text = json.dumps(json.loads(text), indent=2, ensure_ascii=False) if path.suffix == ".json" else text
        path.write_text(text, encoding=encoding, newline="\r\n")
    for name in ("chat_template.jinja", "tokenizer.json") if encoding == "utf-16" else ():
        with pytest.raises(ferrule.ModelError, match=f"{name} is not UTF-8"):
            greedy(ferrule.load_language_model(tmp_path), CHAT)
        (tmp_path / name).write_text((tmp_path / name).read_text(encoding=encoding), encoding="utf-8")
    assert greedy(ferrule.load_language_model(tmp_path), CHAT) == greedy(llama, CHAT)
