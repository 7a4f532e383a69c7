"""Each architecture, from safetensors and from GGUF, against logits recorded from transformers."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import ferrule
from tests.language import seeded
from tests.language.record import LENGTHS, RECORDED, sample
from tests.language.support import distance, greedy, greedy_by_logits
from tests.support import require, slow

EXPECTED = json.loads(RECORDED.read_text())
IN_GGUF = ["llama", "llama3", "llama-biases", "qwen2", "qwen3", "qwen3-yarn", "gemma3", "phi3-long"]


def check_logits(model, case):
    for length, expected in zip(LENGTHS, EXPECTED[case], strict=True):
        logits = model.logits(seeded.IDS[:length])
        assert (logits.dtype, logits.shape) == (np.float32, (length, seeded.VOCABULARY))
        assert distance(sample(logits), expected) < 1e-4


@pytest.mark.parametrize("case", seeded.CONFIGS)
def test_a_folder_gives_transformers_logits_and_the_same_tokens_from_its_cache(case, tmp_path):
    with ferrule.load_language_model(seeded.write_folder(tmp_path, case), threads=1, fallback=False) as model:
        check_logits(model, case)
        assert greedy(model, seeded.IDS[:13]) == greedy_by_logits(model.logits, seeded.IDS[:13])


@pytest.mark.parametrize("case", IN_GGUF)
def test_a_gguf_file_gives_transformers_logits(case, tmp_path):
    with ferrule.load_language_model(seeded.write_gguf(tmp_path / "m.gguf", case), threads=1) as model:
        check_logits(model, case)


@pytest.mark.parametrize("backend", ["reference", slow("opencl")])
@pytest.mark.parametrize("case", ["gemma3", slow("phi3-long"), slow("qwen2")])
def test_other_backends_agree(backend, case, tmp_path):
    require(any(info.name == backend and info.available for info in ferrule.backends()), f"no {backend} driver")
    with ferrule.load_language_model(seeded.write_folder(tmp_path, case), backend=backend, fallback=False) as model:
        check_logits(model, case)
        assert greedy(model, seeded.IDS[:13]) == greedy_by_logits(model.logits, seeded.IDS[:13])
        assert {record.backend for record in model.placement()} == {backend}


def test_shards_of_a_model_that_also_sees_pictures(tmp_path):
    config = seeded.config_of("gemma3")
    seeded.write_text_files(tmp_path, {"model_type": "gemma3", "text_config": config, "vision_config": {}})
    weights = {f"language_model.{name}": values for name, values in seeded.weights_of(config).items()}
    weights["vision_tower.patches.weight"] = np.ones((2, 2, 2), np.int32)
    homes = {name: f"model-0000{place % 2 + 1}-of-00002.safetensors" for place, name in enumerate(weights)}
    for shard in set(homes.values()):
        save_file({name: values for name, values in weights.items() if homes[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    check_logits(ferrule.load_language_model(tmp_path), "gemma3")


def test_a_gguf_file_in_parts(tmp_path):
    seeded.write_gguf(tmp_path / "m.gguf", "qwen3", parts=10)
    assert len(list(tmp_path.iterdir())) == 3
    check_logits(ferrule.load_language_model(tmp_path), "qwen3")
    with pytest.raises(ferrule.ModelError, match="numbered 00001"):
        ferrule.load_language_model(tmp_path / "m-00002-of-00003.gguf")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_weights_give_what_their_floats_give(dtype, tmp_path):
    halves = {name: values.astype(dtype) for name, values in seeded.weights_of(seeded.config_of("qwen2")).items()}
    floats = {name: values.astype(np.float32) for name, values in halves.items()}
    folders = (seeded.write_folder(tmp_path / str(place), "qwen2", each) for place, each in enumerate((halves, floats)))
    found, expected = (ferrule.load_language_model(folder).logits(seeded.IDS) for folder in folders)
    assert distance(found, expected) < 1e-5


def test_a_prompt_of_several_chunks_gives_what_single_tokens_give(tmp_path):
    ids = np.random.default_rng(0).integers(3, seeded.VOCABULARY, 600).tolist()
    model = ferrule.load_language_model(
        seeded.write_folder(tmp_path, "gemma3", max_position_embeddings=1024), threads=1
    )
    logits = model.logits(ids)
    for length in (255, 256, 257, 258, 512, 513, 600, 1):
        assert greedy(model, ids[:length], 1) == [logits[length - 1].argmax()]
