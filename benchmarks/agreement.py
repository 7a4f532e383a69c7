"""How far apart two correct engines may be: two to three times the distance measured between such engines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Tolerance:
    """`of_range` bounds the largest difference over the largest expected magnitude; `steps` bounds it as it is."""

    of_range: float = np.inf
    steps: float = np.inf
    cosine: float = -np.inf


TOLERANCES = {
    "fp32": Tolerance(of_range=1e-4),
    "waveform": Tolerance(of_range=2e-3),  # fp32; with and without optimisations, onnxruntime is 7.6e-4 apart on Piper
    "small weights": Tolerance(of_range=5e-4),  # .mnn in float; fp16 or low-bit weights with float arithmetic
    "fp16": Tolerance(of_range=3e-2),
    "bf16": Tolerance(cosine=0.99),  # the suite shows each engine's distance
    "fp16 in fp32": Tolerance(of_range=3e-3),
    "hybrid tflite": Tolerance(of_range=0.1, cosine=0.9985),
    "dynamic int8": Tolerance(of_range=0.2, cosine=0.975),
    "integer tflite": Tolerance(steps=25, cosine=0.9985),
    "int8 mnn": Tolerance(of_range=0.25, cosine=0.9992),
}


def disagreement(actual: Arrays, expected: Arrays, arithmetic: str) -> str | None:
    """What is wrong with `actual`, in words, or None when it is within the tolerance of that arithmetic."""
    if actual.keys() != expected.keys():
        return f"the outputs are {list(actual)}, not {list(expected)}"
    for name, wanted in expected.items():
        if actual[name].shape != wanted.shape:
            return f"{name} has shape {actual[name].shape}, not {wanted.shape}"
    if arithmetic == "detections":
        return _missed_detection(actual, expected, "lacks") or _missed_detection(expected, actual, "adds")
    for name, wanted in expected.items():
        if problem := _too_far(actual[name], wanted, TOLERANCES[arithmetic]):
            return f"{name} {problem}"
    return None


def distance(actual: Arrays, expected: Arrays) -> float:
    """The norm of the difference over that of what is expected, in the output where that is largest."""
    squares = [(np.square(actual[name] - wanted).sum(), np.square(wanted).sum()) for name, wanted in expected.items()]
    return max(float(np.sqrt(error / size)) for error, size in squares)


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Without BLAS, whose threads would go on spinning beside the engine that is timed next."""
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    norms = np.sqrt(np.square(a).sum() * np.square(b).sum())
    return float((a * b).sum() / norms) if norms else 0.0


def _too_far(actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> str | None:
    ours, theirs = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    if not np.isfinite(ours).all():
        return "holds NaN or inf"
    difference, magnitude = np.abs(ours - theirs).max(initial=0), np.abs(theirs).max(initial=0)
    if difference == 0:
        return None
    if difference > tolerance.steps:
        return f"is off by {difference:g} steps (limit {tolerance.steps:g})"
    share = difference / magnitude if magnitude else np.inf
    if share > tolerance.of_range:
        return f"is off by {share:.2g} of its range (limit {tolerance.of_range:g})"
    if (similarity := cosine(ours, theirs)) < tolerance.cosine:
        return f"has cosine {similarity:.5f} (limit {tolerance.cosine:g})"
    return None


def _missed_detection(searched: Arrays, wanted: Arrays, verb: str) -> str | None:
    """SSD's outputs are boxes, classes, scores and a count. Confident detections must match, in any order."""
    names = sorted(wanted)[:3]
    candidates = list(zip(*(searched[name][0] for name in names)))
    for box, label, score in zip(*(wanted[name][0] for name in names)):
        matches = (c == label and abs(s - score) <= 0.03 and _overlap(b, box) >= 0.9 for b, c, s in candidates)
        if score >= 0.5 and not any(matches):
            return f"{verb} a detection of class {label:g} that scores {score:.2f}"
    return None


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    """Intersection over union of two boxes, each given by two corners."""
    shared = np.prod(np.maximum(0, np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])))
    return float(shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared))
