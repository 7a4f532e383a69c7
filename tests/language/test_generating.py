"""`LanguageModel` as its user sees it."""

import copy
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from ferrule.runtime.state import State
from tests.language import seeded
from tests.language.support import greedy, greedy_by_logits

CHAT = [{"role": "user", "content": "Why is the sea salty?"}]


def test_text_ids_and_messages_are_the_same_prompt(llama):
    text = "<|im_start|>user\nWhy is the sea salty?<|im_end|>\n<|im_start|>assistant\n"
    ids = llama.encode(text)
    in_parts = [{"role": "user", "content": [{"type": "text", "text": CHAT[0]["content"]}]}]
    expected = greedy_by_logits(llama.logits, ids)
    assert [greedy(llama, prompt) for prompt in (CHAT, in_parts, text, ids, np.array(ids))] == [expected] * 5


def test_the_texts_of_the_tokens_make_up_their_decoding(llama):
    for seed in range(10):
        tokens = list(llama.generate(CHAT, max_tokens=40, temperature=2, seed=seed))
        assert "".join(token.text for token in tokens) == llama.decode([token.id for token in tokens])
    assert llama.decode(llama.encode(seeded.MIXED_TEXT + "<|im_end|>")) == seeded.MIXED_TEXT + "<|im_end|>"


def test_a_seed_repeats_a_reply_and_another_changes_it(llama):
    first, again, other = (list(llama.generate("sea", max_tokens=12, temperature=1, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_a_reply_ends_before_a_stop_text(llama):
    def text(**choices):
        return "".join(token.text for token in llama.generate(CHAT, max_tokens=40, temperature=2, seed=3, **choices))

    whole = text()
    stop = whole[15:19]
    assert text(stop=stop) == text(stop=["never said", stop]) == whole[: whole.index(stop)]


def test_only_what_a_prompt_does_not_share_is_computed(llama):
    def computed(prompt):
        before = llama.stats()["tokens_computed"]
        found = greedy(llama, prompt, 1)
        return llama.stats()["tokens_computed"] - before, found

    prompts = [seeded.IDS[:20], seeded.IDS, seeded.IDS, [*seeded.IDS[:10], 5, 6], seeded.IDS[:4]]
    expected = [greedy_by_logits(llama.logits, prompt, 1) for prompt in prompts]
    greedy(llama, [3], 1)
    assert [*map(computed, prompts)] == list(zip([20, 4, 1, 2, 1], expected))


def test_replies_that_are_read_in_turns_or_on_threads_do_not_mix(llama):
    prompts = [seeded.IDS[start : start + 9] for start in range(4)]
    expected = [greedy(llama, prompt) for prompt in prompts]
    replies = zip(*(llama.generate(prompt, max_tokens=8) for prompt in prompts))
    assert [[token.id for token in reply] for reply in zip(*replies)] == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda prompt: greedy(llama, prompt), prompts)) == expected


@pytest.mark.parametrize("is_after_the_run", [False, True])
def test_an_interrupted_reply_leaves_the_cache_right(llama, monkeypatch, is_after_the_run):
    expected, run = greedy(llama, seeded.IDS), State.run

    def interrupted(*arguments):
        if is_after_the_run:
            run(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(State, "run", interrupted)
        greedy(llama, [*seeded.IDS[:5], 9, 9, 9])
    assert greedy(llama, seeded.IDS) == expected


def test_the_context_bounds_prompts_and_replies(llama_folder):
    model = ferrule.load_language_model(llama_folder, context=24)
    assert (model.context, len(model.logits(seeded.IDS))) == (24, 24)
    with pytest.raises(ferrule.InputError, match=r"25 tokens are more than the context of 24.*up to 512"):
        model.generate([*seeded.IDS, 3])
    with pytest.raises(ferrule.InputError, match="no room for a reply"):
        model.generate(seeded.IDS)
    with pytest.warns(UserWarning, match="cut short"):
        assert len(greedy(model, seeded.IDS[:20], 9)) == 4
    with pytest.raises(ferrule.ConfigError, match="512 tokens at most"):
        ferrule.load_language_model(llama_folder, context=513)


def test_memory_is_taken_as_the_context_is_used(tmp_path):
    model = ferrule.load_language_model(seeded.write_folder(tmp_path, max_position_embeddings=2**30))
    greedy(model, CHAT)
    assert model.context == 2**30
    assert model.stats()["memory_bytes"] < 2**25


def test_defaults_and_ends_come_from_the_files(llama, tmp_path):
    def reply(**defaults):
        (tmp_path / "generation_config.json").write_text(json.dumps(defaults))
        return [token.id for token in ferrule.load_language_model(tmp_path).generate(seeded.IDS, seed=5)]

    seeded.write_folder(tmp_path)
    sampling = {"temperature": 1.5, "top_k": 9, "repetition_penalty": 1.3}
    sampled = [token.id for token in llama.generate(seeded.IDS, max_tokens=6, seed=5, **sampling)]
    assert reply(do_sample=True, max_new_tokens=6, **sampling) == sampled != greedy(llama, seeded.IDS, 6)
    assert reply(do_sample=True, eos_token_id=[0, sampled[3]], **sampling) == sampled[: sampled.index(sampled[3])]
    assert reply(temperature=1.5, max_new_tokens=6) == greedy(llama, seeded.IDS, 6)


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ("", "empty"),
        ([], "empty"),
        ([1, 320], "0 to 319"),
        ([-1], "0 to 319"),
        ([1.0], "whole numbers"),
        ([[1, 2]], "flat list"),
        (["a", "b"], "flat list"),
        (b"sea", "bytes"),
        (CHAT[0], "in a list"),
        ([{"content": "sea"}], "Message 0"),
        ([*CHAT, {"role": "user", "content": 3}], "message 1 must be text"),
        ("caf\udce9", "not valid Unicode"),
    ],
)
def test_a_bad_prompt_is_refused_at_the_call(llama, prompt, words):
    with pytest.raises(ferrule.InputError, match=words):
        llama.generate(prompt)


@pytest.mark.parametrize(
    "choice",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_p": 2}, {"top_k": 1.5}, {"max_tokens": True}, {"stop": ""}],
)
def test_a_bad_choice_is_named(llama, choice):
    with pytest.raises(ferrule.ConfigError, match=f"`{next(iter(choice))}`"):
        llama.generate("sea", **choice)


def test_without_a_tokenizer_a_model_takes_ids(llama, tmp_path):
    (seeded.write_folder(tmp_path) / "tokenizer.json").unlink()
    model = ferrule.load_language_model(tmp_path)
    assert greedy(model, seeded.IDS) == greedy(llama, seeded.IDS)
    with pytest.raises(ferrule.ModelError, match=r"no tokenizer\.json"):
        model.generate("sea")


def test_a_copy_is_the_same_model_or_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(seeded.write_folder(tmp_path / "model").parent)
    model = ferrule.load_language_model("model", weights="int8", context=99)
    stored = pickle.dumps(model)
    monkeypatch.chdir("/")
    for other in (pickle.loads(stored), copy.deepcopy(model)):
        assert other.context == 99
        assert np.array_equal(other.logits(seeded.IDS), model.logits(seeded.IDS))
    expected = greedy(model, CHAT)
    seeded.write_folder(tmp_path / "model", rms_norm_eps=0.1)
    assert greedy(model, CHAT) == expected
    with pytest.raises(ferrule.ModelError, match="have changed"):
        pickle.loads(stored)


def test_a_closed_model_says_so(llama_folder):
    with ferrule.load_language_model(llama_folder) as model:
        reply = model.generate(CHAT)
    model.close()
    for call in (lambda: next(reply), lambda: model.generate(CHAT), lambda: model.logits([1]), model.stats):
        with pytest.raises(ferrule.FerruleError, match="closed"):
            call()
    assert "'llama' from safetensors" in repr(model)


def test_a_second_process_reads_no_weights_and_sees_a_changed_file(llama, tmp_path):
    script = """if True:
        import sys, ferrule
        model = ferrule.load_language_model(sys.argv[1], config={"cache_dir": sys.argv[2], "cache_bytes": 2**30})
        ids = [token.id for token in model.generate("the sea", max_tokens=8)]
        print(ids, "ferrule.language.formats" in sys.modules)
    """

    def printed():
        return subprocess.check_output(
            [sys.executable, "-c", script, tmp_path / "m", tmp_path / "c"], text=True
        ).strip()

    seeded.write_folder(tmp_path / "m")
    assert [printed(), printed()] == [f"{greedy(llama, 'the sea')} {is_read}" for is_read in (True, False)]
    seeded.write_folder(tmp_path / "m", rope_theta=2.0)
    assert printed() == f"{greedy(ferrule.load_language_model(tmp_path / 'm'), 'the sea')} True"
