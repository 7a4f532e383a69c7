"""`ferrule chat`, and `bench` and `info` on a language model."""

import json
import os
import pty
import re
import select
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ferrule.cli import main
from ferrule.cli.commands.chat import harmless
from tests.language import seeded
from tests.language.support import SMOL, greedy


def command(*arguments, lines=None, status=0):
    result = CliRunner().invoke(main, [*map(str, arguments)], input=lines, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def answers(result):
    return [json.loads(text) for text in re.findall(r"^\{.*?^\}", result.stdout, re.DOTALL | re.MULTILINE)]


def user(text):
    return {"role": "user", "content": text}


def test_a_prompt_is_answered_once(llama, llama_folder):
    expected = greedy(llama, [{"role": "system", "content": "Be brief"}, user("sea")])
    arguments = ["chat", llama_folder, "-n", 8, "--system", "Be brief", "--prompt"]
    assert command(*arguments, "sea").stdout == harmless(llama.decode(expected)) + "\n"
    assert answers(command(*arguments, "-", "--json", lines="sea"))[0]["ids"] == expected
    assert answers(command("chat", llama_folder, "-n", 8, "-p", "sea", "--raw", "--json"))[0]["ids"] == greedy(
        llama, "sea"
    )


def test_each_line_of_a_pipe_is_a_turn(llama, llama_folder):
    first, second, anew = answers(
        command("chat", llama_folder, "-n", 8, "--json", lines="a\r\n\nb\\\nc\n/clear\na\n/exit\nd")
    )
    assert second["ids"] == greedy(llama, [user("a"), {"role": "assistant", "content": first["text"]}, user("b\nc")])
    assert anew["ids"] == first["ids"] == greedy(llama, [user("a")])


def test_old_turns_are_dropped_aloud(llama_folder):
    result = command("chat", llama_folder, "-n", 4, "--context", 60, "--json", lines="the sea\n" * 4)
    assert len(answers(result)) == 4
    assert "Dropped the oldest turn, to fit the context of 60 tokens" in result.stderr
    assert "more than the context" in command("chat", llama_folder, "--context", 9, "-p", "x" * 20, status=2).stderr


def test_each_reply_that_fills_the_context_says_so(llama_folder):
    assert command("chat", llama_folder, "--context", 30, lines="a\nb\n").stderr.count("cut short") == 2


def test_a_models_text_cannot_command_the_terminal(llama_folder):
    assert harmless("a\x1b]0;x\x07\r\n\t\x9b\u202e👩‍👧\x08") == "a\\x1b]0;x\\x07\n\t\\x9b\\u202e👩‍👧\\x08"
    arguments = ["chat", llama_folder, "-p", "a", "-n", 200, "--temperature", 9, "--seed", 1]
    assert re.search("[\0-\x08\x0b-\x1f]", answers(command(*arguments, "--json"))[0]["text"])
    assert not re.search("[\0-\x08\x0b-\x1f]", command(*arguments).stdout)


def test_ctrl_c_ends_a_reply_and_keeps_the_chat(tmp_path):
    seeded.write_folder(tmp_path, max_position_embeddings=2**20, eos_token_id=None)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages[-1].content }}"}))
    ours, theirs = pty.openpty()
    # A shell starts background jobs with Ctrl-C ignored, which children inherit.
    start = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.login_tty(0); "
    start += "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    with subprocess.Popen(
        [sys.executable, "-c", start, "-m", "ferrule.cli", "chat", tmp_path, "--temperature", "9"], stdin=theirs
    ) as chat:

        def wait_for(pattern):
            seen = b""
            while not re.search(pattern, seen, re.DOTALL):
                assert select.select([ours], [], [], 60)[0], seen
                seen += os.read(ours, 4096)

        try:
            for keys, pattern in [(b"", rb"\n> $"), *[(b"sea\n", rb".{200}"), (b"\x03", rb"\n\r?\n> $")] * 2]:
                os.write(ours, keys)
                wait_for(pattern)
            os.write(ours, b"/exit\n")
            assert chat.wait(120) == 0
        finally:
            chat.kill()
            os.close(ours)
            os.close(theirs)


def test_info(tmp_path):
    path = seeded.write_gguf(tmp_path / "m.gguf", "qwen3")
    facts = json.loads(command("info", path, "-b", "cpu", "--json").stdout)
    weights = seeded.weights_of(seeded.config_of("qwen3"))
    assert (facts["format"], facts["architecture"], facts["layers"], facts["context"]) == ("gguf", "qwen3", 2, 512)
    assert facts["weight_bytes"] == sum(values.nbytes for values in weights.values())
    assert {record["backend"] for record in facts["backends"][0]["placement"]} == {"cpu"}
    assert "int4" in command("info", path, "-b", "cpu", "--weights", "int4").stdout
    assert "--shape is not for a language model" in command("info", path, "--shape", "1,2", status=2).stderr


def test_bench(llama_folder):
    (timing,) = json.loads(
        command("bench", llama_folder, "-n", 2, "--prompt-tokens", 9, "--tokens", 5, "--json").stdout
    )
    assert (timing["runs"], timing["prompt_tokens"], timing["generated_tokens"]) == (2, 9, 5)
    assert min(timing["tokens_per_second"], timing["prompt_tokens_per_second"]) > 0


@pytest.mark.slow
def test_smollm2_gives_transformers_greedy_tokens():
    (answer,) = answers(command("chat", SMOL, "-p", "Why is the sea salty?", "-n", 20, "--json"))
    expected = "504 3426 314 28214 975 357 3593 253 1507 1902 282 5420 28 527 314 15621 281 260 913 30"
    assert answer["ids"] == [*map(int, expected.split())]
