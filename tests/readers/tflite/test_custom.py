"""Custom operators: MediaPipe's against MediaPipe, and those for audio against LiteRT."""

import numpy as np
import pytest

import ferrule
from tests.models import mediapipe_oracle
from tests.models.support import require_backend
from tests.readers.tflite import custom_cases as cases
from tests.readers.tflite.building import T, assert_close, fed, ints, litert, single
from tests.readers.tflite.custom_cases import AUDIO, MEDIAPIPE, noise
from tests.support import slow


def outputs_of(model, backend="cpu"):
    with ferrule.load(model.bytes(), backend=backend, fallback=False) as session:
        return list(session.run(model.main.feeds).values())


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"])
@pytest.mark.parametrize("name", MEDIAPIPE)
def test_agrees_with_mediapipe(name, backend):
    require_backend(backend)
    model = MEDIAPIPE[name]
    shapes = [tuple(model.main.table.tensors[index].shape) for index in model.main.table.outputs]
    expected = mediapipe_oracle.infer(model.bytes(), *model.main.feeds.values(), len(shapes))
    for actual, wanted, shape in zip(outputs_of(model, backend), expected, shapes, strict=True):
        assert_close({name: actual}, {name: wanted.reshape(shape)})


def test_unpooling_puts_each_largest_value_back():
    x = np.float32([[1, 5, 2, 2], [3, 4, 9, -1]]).reshape(1, 2, 4, 1)
    graph = cases.pooling(x, (2, 2), (2, 2), (1, 2)).main
    spread = graph.apply("MaxUnpooling2D", graph.table.outputs, custom=cases.pool_options((2, 2), (2, 2)))
    assert outputs_of(graph.gives(*spread))[0].reshape(2, 4).tolist() == [[0, 5, 0, 0], [0, 0, 9, 0]]


def test_each_item_of_a_batch_is_cropped_around_its_own_landmarks():
    """In a picture whose pixels hold their own centres, a crop holds what its pixels' centres are moved to."""
    centres = np.stack(np.meshgrid(np.arange(64), np.arange(64)), -1).astype(np.float32) + 0.5
    corners = np.float32([[[10, 20, 0], [14, 20, 0], [14, 24, 0]], [[40, 30, 0], [40, 38, 0], [32, 38, 0]]])
    sizes = {"output_height": 2, "output_width": 2}
    frame = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [0, 1, 2], "scale_x": 1, "scale_y": 1}
    graph = single(
        "Landmarks2TransformMatrix", [fed(corners)], custom=cases.option_map(**frame, **sizes), version=2
    ).main
    matrix, middles = graph.table.outputs, np.tile(centres[:2, :2].reshape(1, 4, 2), (2, 1, 1))
    picture = fed(np.stack([centres, centres]))
    crop = graph.apply("TransformTensorBilinear", [picture, *matrix], custom=cases.option_map(**sizes), version=2)
    moved = graph.apply("TransformLandmarks", [middles, *matrix], custom=b"", version=2)
    expected = [[(11, 21), (13, 21), (11, 23), (13, 23)], [(38, 32), (38, 36), (34, 32), (34, 36)]]
    for result in outputs_of(graph.gives(*crop, *moved)):
        np.testing.assert_allclose(result.reshape(2, 4, 2), expected, atol=1e-4)


@pytest.mark.parametrize("backend", ["cpu", slow("opencl")])
@pytest.mark.parametrize("name", AUDIO)
def test_audio_agrees_with_litert(name, backend):
    require_backend(backend)
    content, feeds = AUDIO[name].bytes(), AUDIO[name].main.feeds
    with ferrule.load(content, backend=backend, fallback=False) as session:
        assert_close(session.run(feeds), litert(content)(feeds))


def test_a_recording_of_any_length():
    content = cases.cepstrum(noise(1600, 1)).bytes()
    session = ferrule.load(content)
    for length in (1600, 479, 480, 2001, 100):
        feeds = {"t0": noise(length, 1)}
        assert_close(session.run(feeds), litert(content)(feeds))


def test_each_channel_is_as_it_would_be_alone():
    """LiteRT carries the end of one channel over into the next, which TensorFlow does not."""
    stereo = noise(1000, 2)
    alone = [cases.cepstrum(stereo[:, [channel]].copy()) for channel in range(2)]
    expected = np.concatenate([y for model in alone for y in litert(model.bytes())(model.main.feeds).values()])
    assert_close({"y": outputs_of(cases.cepstrum(stereo))[0]}, {"y": expected})


def test_another_version_is_another_operator():
    with pytest.raises(ferrule.UnsupportedOperator, match="TransformLandmarks version 1"):
        ferrule.load(cases.moving(2, version=1).bytes())


INTEGER_PLACES = [fed(noise(1, 2, 2, 1)), T(np.zeros((1, 2, 2, 1), np.int32))]
REFUSED = {
    "refers to landmark 9, and has 9": cases.framing(subset_idxs=[0, 9]),
    "refers to landmark -1": cases.framing(left_rotation_idx=-1),
    "lacks the option subset_idxs": cases.framing(subset_idxs=[]),
    "options are damaged": cases.framing(subset_idxs=[0.5]),
    "output_width is 0": cases.framing(output_width=0),
    "its scales are": cases.framing(scale_x=0.0),
    "not a shape for its landmarks": cases.moving(4),
    "4 by 4 matrix": cases.cropping(noise(1, 3, 3), 2, 2),
    "tensor_bytes": cases.cropping(cases.TURNED, 2**20, 2**20),
    "is not its strides": cases.unpooling((1, 2, 2, 1), (3, 3), (2, 2)),
    "takes float32": single("MaxUnpooling2D", INTEGER_PLACES, custom=cases.pool_options((2, 2), (2, 2))),
    "options are cut short": single("MaxPoolingWithArgmax2D", [fed(noise(1, 2, 2, 1))], custom=bytes(8)),
    "stride is 0": cases.spectrogram(noise(9, 1), 4, 0),
    "41 coefficients of 40 bands": cases.cepstrum(noise(500, 1), dct_coefficient_count=41),
    "over half the sample rate": cases.cepstrum(noise(500, 1), upper_frequency_limit=9000),
    "sample rate is 0": cases.cepstrum(noise(500, 1), fed(ints(0))),
}


@pytest.mark.parametrize("problem", REFUSED)
def test_a_mistake_is_named(problem):
    with pytest.raises((ferrule.ModelError, ferrule.InputError), match=problem):
        outputs_of(REFUSED[problem])


@pytest.mark.parametrize("step", [7, slow(1)])
@pytest.mark.parametrize("name", ["pooling", "unpooling", "a turned crop", "a frame", "magnitudes", "a pure tone"])
def test_damaged_options_are_the_files_fault(name, step):
    model = (MEDIAPIPE | AUDIO)[name]
    content, options = model.bytes(), model.main.table.operators[-1].customOptions.tobytes()
    start = content.index(options)
    for at in range(start, start + len(options), step):
        for flipped in (0x01, 0x84, 0xFF):
            damaged = content[:at] + bytes([content[at] ^ flipped]) + content[at + 1 :]
            try:
                limits = {"limits": {"tensor_bytes": 10**6}}
                ferrule.load(damaged, backend="reference", config=limits).run(model.main.feeds)
            except (ferrule.ModelError, ferrule.InputError) as error:
                assert "bug in Ferrule" not in str(error)
