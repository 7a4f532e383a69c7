"""A short chat with SmolLM2, with its speed.

    python examples/chat.py ["a question" ...]

It needs `pip install "ferrule[language]"`, and downloads 270 MB the first time.
"""

from __future__ import annotations

import multiprocessing
import sys
import time

from huggingface_hub import hf_hub_download

import ferrule

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Name two famous places to visit there."]
SETTINGS = ["config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"]
FILES = [*(f"{name}.json" for name in SETTINGS), "model.safetensors"]
SECONDS_TO_DOWNLOAD = 75


def download() -> None:
    try:
        for name in FILES:
            hf_hub_download(REPOSITORY, name)
    except Exception as error:
        sys.exit(str(error))


def is_downloaded_in_time() -> bool:
    """Only so that a demo on a slow network ends. `load_language_model` downloads by itself."""
    process = multiprocessing.Process(target=download, daemon=True)
    process.start()
    process.join(SECONDS_TO_DOWNLOAD)
    process.kill()
    return process.exitcode == 0


def talk(model: ferrule.LanguageModel, questions: list[str]) -> None:
    messages = []
    for question in questions:
        print(f"\n> {question}")
        messages.append({"role": "user", "content": question})
        start, times, reply = time.perf_counter(), [], ""
        for token in model.generate(messages, max_tokens=120):
            times.append(time.perf_counter() - start)
            reply += token.text
            print(token.text, end="", flush=True)
        messages.append({"role": "assistant", "content": reply})
        if len(times) > 1:
            speed = (len(times) - 1) / (times[-1] - times[0])
            print(f"\n[first token in {times[0] * 1e3:.0f} ms, then {speed:.0f} tokens a second]")


def main(*questions: str) -> None:
    print(f"\nA chat with {REPOSITORY}, at 8 bits", flush=True)
    if is_downloaded_in_time():
        with ferrule.load_language_model(f"hf://{REPOSITORY}", weights="int8") as model:
            talk(model, list(questions) or QUESTIONS)
    else:
        print(f"The chat is left out: its model could not be downloaded within {SECONDS_TO_DOWNLOAD} seconds.")
    print(f"\nTo talk to it yourself: ferrule chat hf://{REPOSITORY}")


if __name__ == "__main__":
    main(*sys.argv[1:])
