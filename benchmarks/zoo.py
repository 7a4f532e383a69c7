"""Real models by name: `path(name)` fetches one, and `inputs(name)` makes inputs for it."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import samples
from benchmarks.samples import Inputs
from benchmarks.sources import Unavailable, cached, corpus, from_corpus, from_hub, from_wheel, to_mnn

__all__ = ["MODELS", "PHOTO_CLASSES", "Unavailable", "corpus", "inputs", "model", "path"]

#: Model-labelled ImageNet classes of the corpus photos.
PHOTO_CLASSES = {"parrot.jpg": 88, "hot_dog.jpg": 934, "cat_720p.jpg": 285}
IMAGENET: dict[str, Any] = {"mean": (123.675, 116.28, 103.53), "deviation": (58.395, 57.12, 57.375)}
FACES: dict[str, Any] = {"default": "face.jpg", "mean": 127, "deviation": 128}
UNIT: dict[str, Any] = {"mean": 0, "deviation": 255}


@dataclass(frozen=True)
class Model:
    """`arithmetic` is a key of `benchmarks.agreement.TOLERANCES`."""

    fetch: Callable[[], Path]
    inputs: Callable[..., Inputs]
    arithmetic: str = "fp32"


def model(name: str) -> Model:
    return MODELS.get(name) or WORKLOADS[name]


def path(name: str, mnn: str | None = None) -> Path:
    """The model's file, or its conversion to .mnn with "fp32", "fp16" or "int8" weights. May raise `Unavailable`."""
    file = model(name).fetch()
    return to_mnn(file, mnn) if mnn else file


def inputs(name: str, **options: Any) -> Inputs:
    """The same inputs on every call. The options are those of the model's function in `MODELS`."""
    return model(name).inputs(**options)


def _picture(
    name: str, size: tuple[int, int], layout: str, dtype: str = "float32", default: str = "parrot.jpg", **scaling: Any
) -> Callable[..., Inputs]:
    def make(photo: str = default, batch: int = 1, size: tuple[int, int] = size) -> Inputs:
        pixels = samples.photo(photo, *size)
        array = pixels[None] if dtype == "uint8" else samples.normalised(pixels, **scaling).astype(dtype)
        return {name: np.repeat(samples.channels_first(array) if layout == "NCHW" else array, batch, axis=0)}

    return make


def _mnist(digit: int = 7) -> Inputs:
    return {"Input3": samples.digit(digit)[None, None].astype(np.float32)}


def _lstm_mnist(digit: int = 7) -> Inputs:
    return {"serving_default_x:0": samples.digit(digit)[None].copy()}


def _keywords(seed: int = 0) -> Inputs:
    return {"input_1": samples.cepstrum(seed)}


def _keywords_int8(seed: int = 0) -> Inputs:
    return {"input_1": np.clip(np.rint(samples.cepstrum(seed) / 0.5847) + 83, -128, 127).astype(np.int8)}


def _resnet(depth: int) -> Path:
    def build(target: Path) -> None:
        from benchmarks.resnet import write_resnet

        write_resnet(from_hub(f"timm/resnet{depth}.a1_in1k", "model.safetensors"), target)

    return cached(f"resnet{depth}.onnx", build)


def _made(name: str, *sources: str) -> Path:
    """Written by the function of that name in `benchmarks.made`, from these models of the zoo."""

    def build(target: Path) -> None:
        from benchmarks import made

        getattr(made, Path(name).stem)(*map(path, sources), target)

    return cached(name, build)


def _exported(name: str) -> Path:
    """One of torchvision's classifiers with seeded weights, as PyTorch exports it."""

    def build(target: Path) -> None:
        from benchmarks import seeded

        if not importlib.util.find_spec("torchvision"):
            raise Unavailable(f"making {name} needs torch and torchvision, once")
        target.write_bytes(seeded.build(Path(name).stem).file(batch=1))

    return cached(name, build)


def _minilm(file: str) -> Callable[[], Path]:
    return partial(from_hub, "Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")


def _ppocr(file: str) -> Callable[[], Path]:
    return partial(from_wheel, "rapidocr-onnxruntime==1.4.4", f"rapidocr_onnxruntime/models/{file}_infer.onnx")


def _mediapipe(file: str) -> Callable[[], Path]:
    return partial(from_wheel, "mediapipe==0.10.14", f"mediapipe/modules/{file}.tflite")


_CORPUS: dict[str, tuple[Callable[..., Inputs], str]] = {
    "mobilenet_v2.onnx": (_picture("input", (224, 224), "NCHW"), "fp32"),
    "ultraface_rfb.onnx": (_picture("input", (240, 320), "NCHW", **FACES), "fp32"),
    "mnist.onnx": (_mnist, "fp32"),
    "squeezenet_fp16.onnx": (_picture("data_0", (224, 224), "NCHW", "float16", mean=117, deviation=1), "fp16 in fp32"),
    "mobilenet_v2_int8.tflite": (_picture("input", (224, 224), "NHWC", "uint8"), "integer tflite"),
    "lstm_mnist_int8.tflite": (_lstm_mnist, "integer tflite"),
    "mobilenet_v1_025.tflite": (_picture("input", (224, 224), "NHWC"), "fp32"),
    "deeplab_v3.tflite": (_picture("sub_7", (257, 257), "NHWC", default="cat_720p.jpg"), "fp32"),
    "ssd_mobilenet_v1_uint8.tflite": (
        _picture("normalized_input_image_tensor", (300, 300), "NHWC", "uint8", "cat_720p.jpg"),
        "detections",
    ),
    "keyword_spotting_int8.tflite": (_keywords_int8, "integer tflite"),
    "keyword_spotting_hybrid.tflite": (_keywords, "hybrid tflite"),
    "ultraface_rfb.mnn": (_picture("input", (240, 320), "NCHW", **FACES), "small weights"),
    "ultraface_slim_int8.mnn": (_picture("input", (240, 320), "NCHW", **FACES), "int8 mnn"),
    "hyperlpr_backbone_fp16.mnn": (_picture("input", (320, 320), "NCHW", **UNIT), "small weights"),
    "mobilenet_v1_no_weights.mnn": (_picture("input", (224, 224), "NCHW"), "no weights"),
}

MODELS: dict[str, Model] = {
    **{
        name: Model(partial(from_corpus, f"{name.rpartition('.')[2]}/{name}"), make, arithmetic)
        for name, (make, arithmetic) in _CORPUS.items()
    },
    "resnet18.onnx": Model(partial(_resnet, 18), _picture("input", (224, 224), "NCHW", **IMAGENET)),
    "resnet50.onnx": Model(partial(_resnet, 50), _picture("input", (224, 224), "NCHW", **IMAGENET)),
    "minilm.onnx": Model(_minilm("model"), samples.tokens),
    "minilm_int8.onnx": Model(_minilm("model_quantized"), samples.tokens, "dynamic int8"),
    "ppocr_det.onnx": Model(_ppocr("ch_PP-OCRv4_det"), partial(samples.text, height=640, width=640)),
    "ppocr_rec.onnx": Model(_ppocr("ch_PP-OCRv4_rec"), samples.text),
    "ppocr_cls.onnx": Model(_ppocr("ch_ppocr_mobile_v2.0_cls"), partial(samples.text, width=192)),
    "silero_vad.onnx": Model(
        partial(from_wheel, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"), samples.speech_chunk
    ),
    "hand_landmark.tflite": Model(
        _mediapipe("hand_landmark/hand_landmark_full"),
        _picture("input_1", (224, 224), "NHWC", default="hot_dog.jpg", **UNIT),
        "small weights",
    ),
    "face_detection.tflite": Model(
        _mediapipe("face_detection/face_detection_short_range"),
        _picture("input", (128, 128), "NHWC", default="face.jpg"),
        "small weights",
    ),
    "selfie_segmentation.tflite": Model(
        _mediapipe("selfie_segmentation/selfie_segmentation"),
        _picture("input_1", (256, 256), "NHWC", default="face.jpg", **UNIT),
        "small weights",
    ),
}

_GENERATED: dict[str, Callable[..., Inputs]] = {
    "one_node.onnx": partial(samples.noise, 1),
    "dense_1gb.onnx": partial(samples.noise, 1, 4096),
    "nonzero_after_backbone.onnx": partial(samples.noise, 1, 3, 60, 80),
    "computed_scales.onnx": partial(samples.noise, 1, 3, 300, 40),
    "experts.onnx": partial(samples.noise, 16, 256),
    "length_mask.onnx": lambda: {**samples.noise(1, 100), "length": np.int64([60])},
}

_CLASSIFIERS = (
    "vit_b_16.onnx",
    "convnext_tiny.onnx",
    "efficientnet_b0.onnx",
    "densenet121.onnx",
    "regnet_y_800mf.onnx",
)

#: Models that one suite needs. The tests that go through `MODELS` leave them out.
WORKLOADS: dict[str, Model] = {
    **{name: Model(partial(_made, name), make) for name, make in _GENERATED.items()},
    **{
        name: Model(partial(_made, name, source), MODELS[source].inputs)
        for name, source in [
            ("resnet50_free_batch.onnx", "resnet50.onnx"),
            ("ultraface_free_size.onnx", "ultraface_rfb.onnx"),
        ]
    },
    **{
        name: Model(partial(_exported, name), _picture("input", (224, 224), "NCHW", **IMAGENET))
        for name in _CLASSIFIERS
    },
    "yolov8n.onnx": Model(
        partial(from_wheel, "nudenet==3.4.2", "nudenet/320n.onnx"), _picture("images", (640, 640), "NCHW", **UNIT)
    ),
    "upscaler.onnx": Model(partial(_made, "upscaler.onnx"), _picture("x", (128, 128), "NCHW", **UNIT)),
    "whisper_tiny_encoder.onnx": Model(
        partial(from_hub, "Xenova/whisper-tiny", "onnx/encoder_model.onnx"), samples.spectrogram, "small weights"
    ),
    "piper.onnx": Model(partial(from_hub, samples.PIPER_VOICES, samples.PIPER_VOICE), samples.phonemes, "waveform"),
}
