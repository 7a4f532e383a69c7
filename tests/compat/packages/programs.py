"""What a user of each package would write. `python programs.py NAME RESULT` runs one in a folder of its files."""

import pickle
import sys
import warnings
import wave
from importlib.resources import files
from pathlib import Path

import numpy as np

SENTENCES = ["A short one.", "And one that is a good deal longer than that.", "The cat sleeps on the warm windowsill."]


def insightface():
    from insightface.app import FaceAnalysis
    from insightface.data import get_image

    analysis = FaceAnalysis("seeded", root=".", providers=["CPUExecutionProvider"])
    analysis.prepare(ctx_id=-1, det_size=(320, 320))
    faces = pickle.loads(pickle.dumps(analysis)).get(get_image("t1"), max_num=3)
    found = {"tasks": sorted(analysis.models), "faces": [(face.bbox, face.kps, face.det_score) for face in faces]}
    found["of one crop"] = analysis.models["recognition"].get_feat(get_image("t1")[:112, :112])
    return found, [(face.normed_embedding, face.landmark_2d_106, face.gender) for face in faces]


def nudenet():
    from nudenet import NudeDetector

    photo = str(files("skimage") / "data/astronaut.png")
    detector = NudeDetector()
    return {"one": detector.detect(photo), "batch": detector.detect_batch([photo, "page.png"], batch_size=2)}


def optimum_onnx():
    import torch
    import transformers
    from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction, ORTModelForSeq2SeqLM

    tokens = transformers.AutoTokenizer.from_pretrained("minilm")(SENTENCES, padding=True, return_tensors="pt")
    found = {}
    for binds in (False, True):
        model = ORTModelForFeatureExtraction.from_pretrained("minilm", subfolder="onnx", use_io_binding=binds)
        found[f"states, binding {binds}"] = model(**tokens).last_hidden_state.numpy()
    model.save_pretrained("saved")
    found["saved"] = ORTModelForFeatureExtraction.from_pretrained("saved")(**tokens).last_hidden_state.numpy()

    torch.manual_seed(0)
    llama = transformers.LlamaConfig(200, 32, 64, 2, 4, 2, initializer_range=0.3, pad_token_id=0)
    transformers.LlamaForCausalLM(llama).save_pretrained("llama")
    t5 = transformers.T5Config(200, 32, 8, 64, 2, num_heads=4, decoder_start_token_id=0, tie_word_embeddings=False)
    transformers.T5ForConditionalGeneration(t5).save_pretrained("t5")
    for kind, name in [(ORTModelForCausalLM, "llama"), (ORTModelForSeq2SeqLM, "t5")]:
        model = kind.from_pretrained(name, export=True)
        for binds in (False, True):
            model.use_io_binding = binds
            ids = model.generate(torch.tensor([[5, 17, 90, 33]]), min_new_tokens=8, max_new_tokens=8, do_sample=False)
            found[f"{name}, binding {binds}"] = ids[0].tolist()
    return found


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("minilm", backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return model.encode(SENTENCES, batch_size=2, normalize_embeddings=True)


def fastembed():
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path="minilm", cache_dir="cache")
    return np.stack(list(model.embed(SENTENCES)))


def chromadb():
    import chromadb

    notes = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False)).create_collection("notes")
    notes.add(ids=["short", "long", "cat"], documents=SENTENCES)
    found = notes.query(query_texts=["a kitten takes a nap"], n_results=3)
    return {"ids": found["ids"][0], "distances": found["distances"][0]}


def flashrank():
    from flashrank import Ranker, RerankRequest

    request = RerankRequest("where is the cat?", [{"id": at, "text": text} for at, text in enumerate(SENTENCES)])
    return Ranker(cache_dir="flashrank").rerank(request)


def rapidocr():
    from rapidocr import RapidOCR

    found = RapidOCR()("page.png")
    return {"lines": found.txts, "scores": found.scores, "boxes": found.boxes}


def ddddocr():
    from ddddocr import DdddOcr

    picture = Path("code.png").read_bytes()
    texts = [DdddOcr(show_ad=False, beta=beta).classification(picture) for beta in (False, True)]
    return {
        "texts": texts,
        "boxes": DdddOcr(show_ad=False, det=True, ocr=False).detection(Path("page.png").read_bytes()),
    }


def rembg():
    import rembg
    from PIL import Image

    session = rembg.new_session("u2net_custom", model_path="~/.u2net/seeded.onnx")
    return np.asarray(rembg.remove(Image.open(str(files("skimage") / "data/astronaut.png")), session=session))[..., 3]


def magika():
    from magika import Magika

    return [(str(one.output.label), one.score) for one in Magika().identify_paths(["page.png", "table", __file__])]


def markitdown():
    from markitdown import MarkItDown

    return MarkItDown().convert("table").markdown


def piper(session=None):
    from piper import PiperVoice, SynthesisConfig

    without_chance = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    voice = PiperVoice.load("voice.onnx")
    voice.session = session or voice.session
    chunks = voice.synthesize("Hello there. The engine reads this aloud.", without_chance)
    return [chunk.audio_float_array for chunk in chunks]


def piper_unoptimised():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return piper(onnxruntime.InferenceSession("voice.onnx", options))


def kokoro_onnx():
    from kokoro_onnx import Kokoro

    return Kokoro("kokoro.onnx", "voices.npz").create("Hello there.", voice="seeded", trim=False)[0]


def _speech():
    with wave.open("speech.wav") as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(2**15)


def faster_whisper():
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    speech = _speech()
    spans = get_speech_timestamps(speech, VadOptions(min_silence_duration_ms=300, speech_pad_ms=30))
    return {"spans": spans, "chances": get_vad_model()(speech[: 512 * 100])}


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    speech = torch.from_numpy(_speech())
    model = load_silero_vad(onnx=True)
    return {
        "spans": get_speech_timestamps(speech, model),
        "opset 15": get_speech_timestamps(speech, load_silero_vad(onnx=True, opset_version=15)),
        "8 kHz": model.audio_forward(speech[::2], 8000).numpy(),
        "at once": load_silero_vad(onnx=True, sequence=True).audio_forward(speech.numpy()),
    }


def onnx_asr():
    import onnx_asr
    from onnx_asr.preprocessors.numpy_preprocessor import GigaamPreprocessorNumpy, WhisperPreprocessorNumpy
    from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor

    model = onnx_asr.load_model("nemo-conformer-ctc", "ctc", preprocessor_config={"use_numpy_preprocessors": False})
    speech = _speech()
    found = model.with_timestamps().recognize([speech[:40000], speech[40000:]], sample_rate=22050)
    pair, lengths = np.stack([speech[16000:32000], speech[20000:36000]]), np.int64([16000, 12345])
    kinds = ["gigaam_v2_conv", "kaldi", "nemo128", "nemo80_conv", "wespeaker", "whisper128_conv"]
    results = {kind: OnnxPreprocessor(kind, {})(pair, lengths) for kind in kinds}
    results["recognised"] = [{"text": one.text, "chances": one.logprobs} for one in found]
    in_numpy = {"gigaam_v3": GigaamPreprocessorNumpy, "whisper80": WhisperPreprocessorNumpy}
    twins = [(OnnxPreprocessor(kind, {}), twin(kind)) for kind, twin in in_numpy.items()]
    return results, [[extract(pair, lengths)[0] for extract in both] for both in twins]


def _refuse_connections(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise PermissionError(f"This program has all its files, and must not reach {arguments}")


if __name__ == "__main__":
    import ferrule

    sys.addaudithook(_refuse_connections)
    warnings.simplefilter("error", ferrule.FallbackWarning)
    result = globals()[sys.argv[1]]()
    engine = "onnxruntime" if "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text() else "ferrule"
    Path(sys.argv[2]).write_bytes(pickle.dumps((engine, "ferrule.session" in sys.modules, result)))
