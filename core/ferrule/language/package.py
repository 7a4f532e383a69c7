"""Finds a language model's files, on disk or on Hugging Face, and tells their format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from ferrule.errors import ModelError
from ferrule.interruptions import is_interruption
from ferrule.language.fields import Fields
from ferrule.readers import hub

GGUF, SAFETENSORS, GENAI, OPTIMUM, MNN = "gguf", "safetensors", "onnxruntime-genai", "optimum", "mnn"

INDEX = "model.safetensors.index.json"
_TEXT_FILES = (
    "config.json",
    "generation_config.json",
    "genai_config.json",
    "llm_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer.mtok",
    "tokenizer.txt",
)
_LARGEST_TEXT_FILE = 2**28
_USUAL_ONNX = ("model.onnx", "decoder_model_merged.onnx", "onnx/model.onnx", "onnx/decoder_model_merged.onnx")
_LATER_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$")
_FORMATS = "a .gguf file, or a folder of safetensors, onnxruntime-genai, optimum or MNN's llmexport"


@dataclass(frozen=True)
class Package:
    """A model's files. The small ones are read already, so that later changes to them reach nothing."""

    format: str
    #: What finds the same files again: an absolute path, or an address with its commit.
    address: str
    #: The file that has the graph or the weights, or lists them.
    main: str
    texts: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def fields(self, name: str) -> Fields:
        """Those of a JSON file. One that is missing has none."""
        return Fields.of_json(name, self.texts[name]) if name in self.texts else Fields(name, {})


@dataclass(frozen=True)
class _Folder:
    #: Paths from here, with slashes.
    names: Collection[str]
    fetch: Callable[[str], Path]
    address_of: Callable[[str], str]

    def read(self, name: str) -> bytes:
        with self.fetch(name).open("rb") as stream:
            contents = stream.read(min(os.fstat(stream.fileno()).st_size, _LARGEST_TEXT_FILE + 1))
        if len(contents) > _LARGEST_TEXT_FILE:
            raise ModelError(f"its {name} is far larger than such a file can be")
        return contents

    def inside(self, folder: str) -> _Folder:
        prefix = "" if folder == "." else f"{folder}/"
        names = {name.removeprefix(prefix) for name in self.names if name.startswith(prefix)}
        return _Folder(
            names,
            lambda name: self.fetch(prefix + name),
            lambda name: self.address_of((prefix + name).rstrip("/")),
        )


def names_a_language_model(source: str) -> bool:
    """Whether it is a folder or a GGUF file, as no model of `ferrule.load` is. Nothing is downloaded."""
    if source.startswith(hub.PREFIX):
        place = hub.HubFile.parse_place(source) if source.count("/") > 2 else None
        return place is not None and (place.is_like_a_folder or place.name.suffix == ".gguf")
    path = os.path.expanduser(source)
    return os.path.isdir(path) or _is_gguf(path)


def find_package(source: str | os.PathLike[str]) -> Package:
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"A language model is a path or an hf:// address, not {type(source).__name__}")
    given = os.fsdecode(source)
    if given.startswith(("http://", "https://")):
        raise ModelError(f"{given!r} is a web address. Download the model first, or write it as hf://owner/repo")
    try:
        return _on_hub(given) if given.startswith(hub.PREFIX) else _on_disk(given)
    except (ModelError, OSError) as error:
        if is_interruption(error):
            raise
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
        raise ModelError(f"Cannot load {given!r}: {reason}") from error.__cause__


def _is_gguf(path: str | Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as stream:
        return stream.read(4) == b"GGUF"


def _on_disk(given: str) -> Package:
    path = Path(os.path.expanduser(given)).absolute()
    if not os.path.exists(path):
        is_like_a_repository = re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", given) and not path.parent.exists()
        fix = f"For a model on Hugging Face, write hf://{given}" if is_like_a_repository else "Check the path"
        raise ModelError(f"there is no such file or folder. {fix}")
    if _is_gguf(path):
        return Package(GGUF, str(path), str(path))
    if path.is_dir():
        return _in_folder(_local_folder(path))
    if path.parent.name == "onnx":
        return _by_file(_local_folder(path.parent.parent), f"onnx/{path.name}")
    return _by_file(_local_folder(path.parent), path.name)


def _local_folder(root: Path) -> _Folder:
    paths = [*root.iterdir(), *root.glob("onnx/*")]
    names = {path.relative_to(root).as_posix() for path in paths if os.path.isfile(path)}
    return _Folder(names, root.joinpath, lambda name: str(root / name))


def _on_hub(given: str) -> Package:
    place = hub.HubFile.parse_place(given)
    if place.name.suffix == ".gguf":
        pinned = str(place.pinned(place.download()))
        return Package(GGUF, pinned, pinned)
    root, names = place.listing()

    def file(name: str) -> hub.HubFile:
        return replace(root, name=PurePosixPath(name))

    repository = _Folder(names, lambda name: file(name).download(), lambda name: str(file(name)))
    if str(place.name) in names:
        return _by_file(repository, str(place.name))
    return _in_folder(repository.inside(str(place.name)))


def _by_file(root: _Folder, name: str) -> Package:
    """People name a folder by one of its files, and choose among its ONNX files so."""
    path = PurePosixPath(name)
    if path.suffix == ".gguf":
        return Package(GGUF, root.address_of(name), root.address_of(name))
    if path.suffix not in (".json", ".safetensors", ".onnx", ".mnn"):
        raise ModelError(f"it is no language model. One is {_FORMATS}")
    home = path.parent
    if home.name == "onnx" and not {f"{home}/config.json", f"{home}/genai_config.json"} & {*root.names}:
        home = home.parent
    package = _in_folder(root.inside(str(home)), str(path.relative_to(home)))
    return replace(package, address=root.address_of(name))


def _in_folder(folder: _Folder, chosen: str = "") -> Package:
    format_name, main = _recognised(folder, chosen)
    if main not in folder.names:
        raise ModelError(f"its file {main!r} is missing. Put that file in the folder")
    texts = {name: folder.read(name) for name in _TEXT_FILES if name in folder.names and format_name != GGUF}
    return Package(format_name, folder.address_of(""), folder.address_of(main), texts)


def _recognised(folder: _Folder, chosen: str) -> tuple[str, str]:
    """The format, and the main file."""
    names = folder.names

    def fields(name: str) -> Fields:
        return Fields.of_json(name, folder.read(name)) if name in names else Fields(name, {})

    def ending(suffix: str) -> list[str]:
        return sorted(name for name in names if name.endswith(suffix) and "/" not in name.removeprefix("onnx/"))

    if "genai_config.json" in names:
        named = fields("genai_config.json").section("model").section("decoder").text("filename", "model.onnx")
        return GENAI, chosen if chosen.endswith(".onnx") else named
    if "llm_config.json" in names:
        return MNN, chosen if chosen.endswith(".mnn") else fields("config.json").text("llm_model", "llm.mnn")
    if "config.json" in names:
        if chosen.endswith(".onnx"):
            return OPTIMUM, chosen
        if chosen.endswith(".safetensors") and INDEX not in names:
            return SAFETENSORS, chosen
        if INDEX in names or ending(".safetensors"):
            return SAFETENSORS, _only(ending(".safetensors"), names, ("model.safetensors", INDEX))
        if ending(".onnx"):
            return OPTIMUM, _only(ending(".onnx"), names, _USUAL_ONNX)
    if whole := [name for name in ending(".gguf") if not _LATER_PART.search(name) and "mmproj" not in name]:
        return GGUF, _only(whole, names, ())
    raise ModelError(_what_is_missing(names))


def _only(found: list[str], names: Collection[str], usual: tuple[str, ...]) -> str:
    if preferred := [name for name in usual if name in names]:
        return preferred[0]
    if any(re.search(r"-\d+-of-\d+\.safetensors$", name) for name in found):
        return INDEX
    if len(found) > 1:
        raise ModelError(f"it holds several models. Add one of these to its path: {', '.join(found)}")
    return found[0]


def _what_is_missing(names: Collection[str]) -> str:
    markers = ("genai_config.json", "llm_config.json")
    if inner := sorted(str(PurePosixPath(name).parent) for name in names if PurePosixPath(name).name in markers):
        return f"its models are in folders. Add one of these to its path: {', '.join(inner)}"
    if any(name.startswith("pytorch_model") for name in names):
        return "its weights are PyTorch pickles. Save them as safetensors, with transformers' save_pretrained"
    if "config.json" in names:
        return "it has a config.json but no weights. Put model.safetensors beside that"
    if any(name.endswith((".safetensors", ".onnx", ".mnn")) for name in names):
        return "it has no config.json beside its weights. Copy that, and the tokenizer's files, from where they came"
    return f"it holds no language model. One is {_FORMATS}"
