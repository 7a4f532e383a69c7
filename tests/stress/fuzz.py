"""Damage that coverage guides, through atheris: python -m tests.stress.fuzz READER FOLDER [LIBFUZZER_FLAG ...]

READER is onnx, tflite, mnn, tnn, or a target of `tests.stress.language_damage`, such as gguf. Random graphs have few of
ONNX's operators, so onnx-operators adds one of ONNX's own node tests for each.

The check is that of `tests.stress.damage`. The corpus grows in FOLDER/corpus, and the first model that shows each kind
of fault is kept as FOLDER/finding-*. The exit status tells of crashes and hangs alone, which end the run.
"""

import sys
import traceback
from pathlib import Path
from types import FunctionType

import atheris
import numpy as np

from tests.stress import language_damage
from tests.stress.damage import LARGEST_MODEL, SECONDS_TO_A_HANG, check_model, damage, sound_models

GUIDING_PACKAGES = ("ferrule.readers", "ferrule.language", "ferrule.ops", "ferrule.kinds", "ferrule.compiler.passes")


def first_models(reader):
    if reader != "onnx-operators":
        return sound_models(reader)
    from tests.readers.onnx_format.node_cases import cases

    single = [case.model for case in cases().values() if len(case.model.graph.node) == 1]
    by_operator = {model.graph.node[0].op_type: model for model in single if model.ByteSize() < LARGEST_MODEL}
    return sound_models("onnx") + [model.SerializeToString() for model in by_operator.values()]


def instrument_loaded_modules():
    for name, module in list(sys.modules.items()):
        if name.startswith(GUIDING_PACKAGES):
            members = [*vars(module).values()]
            methods = [item for owner in members if isinstance(owner, type) for item in vars(owner).values()]
            for function in dict.fromkeys(item for item in members + methods if isinstance(item, FunctionType)):
                if function.__module__ == name:
                    atheris.instrument_func(function)


def mutate(model, max_size, seed):
    """libFuzzer's own changes often move bytes, which no offset in a file survives."""
    if not model or seed % 3 == 0:
        return atheris.Mutate(model, max_size)
    return damage(model, np.random.default_rng(seed))[:max_size]


def keeping_findings(folder, check_model):
    def check(model):
        try:
            check_model(model)
        except Exception as error:
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            place = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            path = Path(folder, f"finding-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}")
            if not path.exists():
                path.write_bytes(model)
                print(f"{path}:\n{traceback.format_exc(limit=-3)}", flush=True)

    return check


def main(reader, folder, *flags):
    if reader in language_damage.TARGETS:
        target = language_damage.Target(reader, Path(folder, "model"))
        sound, check = [target.sound], keeping_findings(folder, target.check)
    else:
        sound, check = first_models(reader), keeping_findings(folder, lambda model: check_model(model, reader))
    corpus = Path(folder, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(sound):
        Path(corpus, f"sound-{number}").write_bytes(model)
        check(model)  # imports what the reader needs
    instrument_loaded_modules()
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={folder}/", f"-timeout={SECONDS_TO_A_HANG}", *flags]
    atheris.Setup(arguments, check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
