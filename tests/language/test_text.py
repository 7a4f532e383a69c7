"""Streaming, chat templates, and the tokenizers that are rebuilt from GGUF."""

import io
import random

import jinja2
import pytest
import sentencepiece
import tokenizers

import ferrule
from ferrule.language.text.streaming import TextStream
from ferrule.language.text.template import ChatTemplate
from tests.language import seeded

MESSAGES = [{"role": "system", "content": " Be <brief> "}, {"role": "user", "content": "{{ 1 + 1 }} é"}]
SENTENCES = ["the salty sea and the  sailor's tales", "def main(x):    return x + 1", "über naïve café 123", "   a  b"]


def streamed(pieces, stops=(), context=()):
    """Each piece is a token's bytes. Gives what each token released, then what the end did."""
    table = [*context, *pieces]
    stream = TextStream(
        lambda ids: b"".join(table[at] for at in ids).decode(errors="replace"), range(len(context)), stops
    )
    released = []
    for token in range(len(context), len(table)):
        released.append([each.text for each in stream.add(token)])
        if stream.has_stopped:
            return released
    return [*released, [each.text for each in stream.finish()]]


def test_a_character_comes_whole_with_its_last_token():
    assert streamed([b"a", b"\xf0\x9f", b"\x99", b"\x82b", b"c"]) == [["a"], [], [], ["", "", "🙂b"], ["c"], []]
    assert streamed([b"\x82!"], context=[b"a", b"\xf0\x9f\x99"]) == [["🙂!"], []]


def test_text_is_held_only_while_it_may_begin_a_stop():
    assert streamed([b"a E", b"N", b"x", b"bE", b"ND", b"z"], ["END"]) == [[], [], ["a E", "N", "x"], [], ["b"]]
    assert streamed([b"a", b"EN"], ["END"]) == [["a"], [], ["EN"]]
    assert streamed([b"a", b"\xc3", b"\xa9", b"!"], ["é!"]) == [["a"], [], [], []]


def test_any_cutting_of_a_text_streams_that_text():
    chooser = random.Random(0)
    for _ in range(300):
        text = "".join(chooser.choices("ab é🙂你", k=20))
        raw, stop = text.encode(), "".join(chooser.choices("ab é🙂", k=chooser.randint(1, 3)))
        cuts = sorted(chooser.sample(range(1, len(raw)), 15))
        released = streamed([raw[start:end] for start, end in zip([0, *cuts], [*cuts, None])], [stop])
        assert "".join(map("".join, released)) == text.partition(stop)[0]


@pytest.mark.parametrize(
    "source",
    [
        seeded.TEMPLATE,
        "{% for m in messages %}\n  {% if loop.first %}{{ bos_token + m['content'] | trim }}{% continue %}{% endif %}\n"
        "{{ '%s: %s' % (m.role, m.content) }}{{ '{}:{}'.format(loop.index, m.role.title()) ~ '-' * 3 }}\n{% endfor %}",
        "{% set ns = namespace(last=-1) %}{% for m in messages[::-1] %}{% set ns.last = loop.index0 ** 2 %}{% endfor %}"
        "{% macro show(a, b=2) %}{{ [a, b] | join('+') | replace('+', '-') | indent(2) }}{% endmacro %}"
        "{{ show(ns.last) }}"
        "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | list | length }}"
        "{% for key, value in messages[0].items() if key is string %}{{ key }}{{ loop.length }}{% endfor %}"
        "{{ missing | default('none') }}{% if tools is not none or missing is defined %}!{% endif %}",
    ],
)
def test_the_bounds_change_nothing_that_jinja_renders(source):
    plain = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    expected = plain.from_string(source).render(
        messages=MESSAGES, bos_token="<s>", add_generation_prompt=True, tools=None
    )
    assert ChatTemplate(source, {"bos_token": "<s>"}).render(MESSAGES) == expected


def test_transformers_additions_to_jinja():
    source = "{% generation %}{{ messages[0] | tojson }}{% endgeneration %}{{ strftime_now('%Y') | length }}"
    assert ChatTemplate(source, {}).render([{"content": "<é>"}]) == '{"content": "<é>"}4'
    with pytest.raises(ferrule.InputError, match="must alternate"):
        ChatTemplate("{{ raise_exception('Roles must alternate') }}", {}).render(MESSAGES)


def test_a_long_chat_is_inside_the_bounds():
    messages = [{"role": "user", "content": "sea " * 500}] * 1000
    source = "{% set ns = namespace(all='') %}{% for m in messages %}{% set ns.all = ns.all + m.content %}{% endfor %}"
    assert len(ChatTemplate(source + "{{ ns.all }}", {}).render(messages)) == 2_000_000


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ messages.clear() }}",
        "{% include 'config.json' %}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}",
        "{{ 'a' * 10**9 }}",
        "{{ 9 ** 99999999 }}",
        "{{ 'a' | center(10**9) }}",
        "{{ '%999999999s' % 'a' }}",
        "{{ '{:999999999}'.format('a') }}",
        "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
        "{% set ns = namespace(a='a') %}{% for _ in range(40) %}{% set ns.a = ns.a ~ ns.a %}{% endfor %}",
        "{% set ns = namespace(a=[1]) %}{% for _ in range(40) %}{% set ns.a = [ns.a, ns.a] %}{% endfor %}{{ ns.a }}",
        "{% for %}",
    ],
)
def test_a_template_that_reaches_out_or_runs_away_is_an_error(source):
    with pytest.raises(ferrule.ModelError, match="chat template"):
        ChatTemplate(source, {}).render(MESSAGES)


def test_byte_pairs_from_gguf_give_the_ids_of_their_source(tmp_path):
    model, text = (
        ferrule.load_language_model(seeded.write_gguf(tmp_path / "m.gguf")),
        f"<|im_start|>{seeded.MIXED_TEXT}",
    )
    assert model.encode(text) == tokenizers.Tokenizer.from_str(seeded.tokenizer_json()).encode(text).ids
    assert model.decode(model.encode(text)) == text


def test_pieces_from_gguf_give_the_ids_of_sentencepiece(tmp_path):
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=trained,
        model_type="bpe",
        vocab_size=seeded.VOCABULARY,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    pieces, ids = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue()), range(seeded.VOCABULARY)

    def write_tokens(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*map(pieces.id_to_piece, ids)])
        writer.add_token_scores([*map(pieces.get_score, ids)])
        writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (len(ids) - 259))

    model = ferrule.load_language_model(seeded.write_gguf(tmp_path / "m.gguf", write_tokens=write_tokens))
    for text in [*SENTENCES, seeded.MIXED_TEXT, " " * 11 + "the"]:
        assert model.encode(text) == [1, *pieces.encode(text)]
        assert model.decode(model.encode(text)) == text
    words = [
        token.text for token in model.generate("the", max_tokens=60, temperature=3, seed=0) if token.text[:1] == " "
    ]
    assert words, "a token keeps the space that begins it"
