"""GGUF's blocks against the gguf package, and `weights=` against that package's quantisers."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import ferrule
from ferrule import ops
from ferrule.language.decoder.matrices import WeightMatrix
from ferrule.language.decoder.quantizing import quantized
from ferrule.language.formats.gguf.blocks import matrix_of
from ferrule.ops.builder import Builder
from tests.language import seeded
from tests.language.support import distance

#: Where each type's block has its halves.
HALVES = {
    **dict.fromkeys([Type.Q4_0, Type.Q5_0, Type.Q8_0], (0,)),
    **dict.fromkeys([Type.Q4_1, Type.Q5_1, Type.Q4_K, Type.Q5_K], (0, 2)),
    Type.Q2_K: (80, 82),
    Type.Q3_K: (108,),
    Type.Q6_K: (208,),
}


def random_blocks(kind, shape, random):
    """Any codes and scales, with the weights at about the size that a seeded model has."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (shape[0] * shape[1] // weights, size), np.uint8)
    halves = random.uniform(0.5, 1, (len(blocks), 2)) * random.choice([-1, 1], (len(blocks), 1))
    for _ in range(2):
        for place, start in enumerate(HALVES[kind]):
            blocks[:, start : start + 2] = halves[:, place, None].astype("<f2").view(np.uint8)
        halves /= gguf.dequantize(blocks, kind).std() * shape[1] ** 0.5
    return blocks.reshape(shape[0], -1)


def reals(matrix):
    with Builder():
        return matrix.rows(ops.tensor(np.arange(matrix.shape[0]))).data


@pytest.mark.parametrize("kind", HALVES, ids=lambda kind: kind.name)
def test_each_type_means_what_it_means_to_gguf(kind):
    raw = random_blocks(kind, (5, 512), np.random.default_rng(0))
    assert distance(reals(matrix_of(kind, raw.ravel(), 5, 512)), gguf.dequantize(raw, kind)) < 1e-6


@pytest.mark.parametrize(
    "kinds",
    [
        [Type.Q4_0],
        [Type.Q4_K, Type.Q6_K],
        [Type.Q2_K, Type.Q3_K, Type.Q5_K],
        [Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0],
    ],
    ids=lambda kinds: "-".join(kind.name for kind in kinds),
)
def test_a_file_of_blocks_gives_the_logits_of_its_floats(kinds, tmp_path):
    def logits(is_packed):
        random = np.random.default_rng(0)

        def encode(values):
            kind = kinds[random.integers(len(kinds))]
            raw = random_blocks(kind, values.shape, random)
            return (raw, kind) if is_packed else (gguf.dequantize(raw, kind), None)

        path = seeded.write_gguf(tmp_path / f"{is_packed}.gguf", encode=encode, hidden_size=256, intermediate_size=256)
        with ferrule.load_language_model(path, backend="reference") as model:  # which rounds no activations
            return model.logits(seeded.IDS)

    assert distance(logits(True), logits(False)) < 1e-4


@pytest.mark.parametrize("kind", [Type.F16, Type.BF16])
def test_half_types(kind):
    raw = gguf.quantize(np.random.default_rng(0).standard_normal((3, 8), np.float32), kind)
    assert np.array_equal(reals(matrix_of(kind, raw.view(np.uint8).ravel(), 3, 8)), gguf.dequantize(raw, kind))


@pytest.mark.parametrize(("bits", "kind", "share"), [(4, Type.Q4_0, 0.97), (8, Type.Q8_0, 1.001)])
def test_quantising_errs_no_more_than_llama_cpp(bits, kind, share):
    values = np.random.default_rng(0).standard_t(4, (300, 256)).astype(np.float32)
    values[0], values[1, :32] = 0, 1e-9
    ours = reals(quantized(WeightMatrix("float32", values.shape, values), bits, threads=2))
    theirs = gguf.dequantize(gguf.quantize(values, kind), kind)
    assert np.linalg.norm(ours - values) <= share * np.linalg.norm(theirs - values)
    assert not ours[0].any()


@pytest.mark.parametrize("bits", [8, 4])
def test_weights_are_quantised_as_they_load_whatever_their_width(bits, tmp_path):
    def rounded(name, values):
        if values.ndim == 1:
            return values
        own_bits = bits if "layers" in name and "v_proj" not in name else 8
        return np.ascontiguousarray(reals(quantized(WeightMatrix("float32", values.shape, values), own_bits, 1)))

    sizes = {"hidden_size": 72, "intermediate_size": 100}
    weights = {
        name: rounded(name, values) for name, values in seeded.weights_of(seeded.config_of("qwen2", **sizes)).items()
    }
    expected = ferrule.load_language_model(seeded.write_folder(tmp_path / "a", "qwen2", weights, **sizes)).logits(
        seeded.IDS
    )
    folder = seeded.write_folder(tmp_path / "b", "qwen2", **sizes)
    model = ferrule.load_language_model(folder, weights=f"int{bits}", backend="reference")
    assert distance(model.logits(seeded.IDS), expected) < 1e-4
    model = ferrule.load_language_model(folder, weights=f"int{bits}", fallback=False)
    assert np.corrcoef(model.logits(seeded.IDS).ravel(), expected.ravel())[0, 1] > 0.999
    assert "matmul" not in {record.op for record in model.placement()}
