"""Small models of the custom operators. MediaPipe's have one input, which is all that its graphs can feed."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from tests.readers.tflite.building import NONE, RELU6, Model, T, fed, ints, single

SAME, VALID = 1, 2


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def option_map(**entries):
    builder = flexbuffers.Builder()
    with builder.Map():
        for name, value in entries.items():
            builder.Key(name)
            if isinstance(value, list):
                builder.TypedVectorFromElements(value)
            else:
                builder.Add(value)
    return bytes(builder.Finish())


def pool_options(window, strides, padding=SAME, activation=NONE):
    return struct.pack("<10i", padding, *strides[::-1], *window[::-1], activation, 0, 0, 0, 0)


def of_pieces(name, arrays, shapes, custom, version=1):
    """One operator, whose inputs are cut from one flat input."""
    graph = Model().main
    whole, start, pieces = graph.add(fed(np.concatenate([array.ravel() for array in arrays]))), 0, []
    for array in arrays:
        flat = graph.apply("SLICE", [whole, ints(start), ints(array.size)], [T(shape=(array.size,))])
        pieces += graph.apply("RESHAPE", [*flat, ints(*array.shape)], [T(shape=array.shape)])
        start += array.size
    outputs = [T(shape=shape) for shape in shapes]
    return graph.gives(*graph.apply(name, pieces, outputs, custom=custom, version=version))


def pooling(x, window, strides, sizes, *more):
    shape = (len(x), *sizes, x.shape[-1])
    return of_pieces("MaxPoolingWithArgmax2D", [x], [shape, shape], pool_options(window, strides, *more))


def unpooling(shape, window, strides=None):
    places = np.random.default_rng(1).integers(0, np.prod(window), shape).astype(np.float32) + np.float32(0.1)
    result = (shape[0], shape[1] * window[0], shape[2] * window[1], shape[3])
    return of_pieces("MaxUnpooling2D", [noise(*shape), places], [result], pool_options(window, strides or window))


def transform(*rows):
    return np.float32([[*rows, [0, 0, 1, 0], [0, 0, 0, 1]]])


TURNED = transform([0.9, -0.4, 5, 1.3], [0.45, 1.1, 7, -1.2])


def cropping(matrix, height, width):
    custom = option_map(output_height=height, output_width=width)
    return of_pieces("TransformTensorBilinear", [noise(1, 6, 8, 5), matrix], [(1, height, width, 5)], custom, 2)


def moving(width, version=2):
    return of_pieces("TransformLandmarks", [noise(1, 7, width), TURNED], [(1, 7, width)], b"", version)


def framing(points=None, **changes):
    entries = {"left_rotation_idx": 2, "right_rotation_idx": 5, "subset_idxs": [0, 3, 4, 8, 6], "scale_x": 1.5}
    entries |= {"scale_y": 2.0, "output_height": 5, "output_width": 8, "target_rotation_radians": 0.0}
    points = noise(1, 9, 3) * 10 + 20 if points is None else points
    return of_pieces("Landmarks2TransformMatrix", [points], [(1, 4, 4)], option_map(**entries | changes), 2)


def resampling():
    warp = noise(2, 5, 6, 2, seed=1) * 3 + 2
    warp[0, 0, :5] = [(-1, 0), (-0.5, -0.5), (5, 4), (5.5, 4.5), (1e30, 1)]
    return of_pieces("Resampler", [noise(2, 5, 6, 3), warp], [(2, 5, 6, 3)], b"")


MEDIAPIPE = {
    "pooling": pooling(noise(2, 6, 8, 5), (2, 2), (2, 2), (3, 4)),
    "pooling with ties": pooling(np.rint(noise(1, 6, 8, 5)), (2, 2), (2, 2), (3, 4)),
    "pooling with pads": pooling(noise(1, 7, 8, 3) - 3, (3, 4), (2, 3), (4, 3)),
    "pooling with an activation": pooling(noise(1, 7, 8, 3) * 5, (2, 3), (1, 2), (6, 3), VALID, RELU6),
    "pooling all": pooling(noise(1, 2, 3, 4), (2, 3), (2, 3), (1, 1), VALID),
    "unpooling": unpooling((2, 3, 4, 5), (2, 2)),
    "unpooling unevenly": unpooling((1, 3, 2, 3), (2, 3)),
    "resampling": resampling(),
    "a turned crop": cropping(TURNED, 5, 7),
    "a crop up to the edges": cropping(transform([1, 0, 0, -1], [0, 1, 0, -1]), 8, 10),
    "flat landmarks": moving(2),
    "landmarks with depth": moving(3),
    "a frame": framing(),
    "a frame at an angle": framing(target_rotation_radians=1.25, subset_idxs=[1, 2, 7, 8]),
    "a frame of one point": framing(np.ones((1, 9, 3), np.float32)),
}


def spectrogram(samples, window, stride, squared=True):
    custom = option_map(window_size=window, stride=stride, magnitude_squared=squared)
    free = {"shapeSignature": [-1, samples.shape[1]]}
    return single("AudioSpectrogram", [fed(samples, fields=free)], custom=custom)


def cepstrum(samples, rate=None, window=480, stride=160, **changes):
    entries = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    entries |= {"filterbank_channel_count": 40, "dct_coefficient_count": 13}
    graph = spectrogram(samples, window, stride).main
    rate = ints(16000) if rate is None else rate
    return graph.gives(*graph.apply("Mfcc", [*graph.table.outputs, rate], custom=option_map(**entries | changes)))


TONE = np.sin(np.arange(1600, dtype=np.float32)[:, None] * 0.17)
AUDIO = {
    "a power of two": spectrogram(noise(100, 1), 16, 5),
    "magnitudes": spectrogram(noise(100, 1), 12, 4, squared=False),
    "gaps between windows": spectrogram(noise(100, 1), 5, 9),
    "one window": spectrogram(noise(2, 1), 2, 1),
    "a long window": spectrogram(noise(3000, 1), 1100, 700),
    "speech commands": cepstrum(noise(1600, 1), dct_coefficient_count=40),
    "a pure tone": cepstrum(TONE),
    "silence": cepstrum(TONE * 0),
    "a rate that is fed": cepstrum(noise(1600, 1), fed(ints(22050)), lower_frequency_limit=0),
    "up to half the rate": cepstrum(noise(1600, 1), upper_frequency_limit=8000),
    "limits with fractions": cepstrum(noise(1600, 1), lower_frequency_limit=125.75, upper_frequency_limit=7500.5),
    "more bands than bins": cepstrum(noise(200, 1), window=32, stride=16),
}
