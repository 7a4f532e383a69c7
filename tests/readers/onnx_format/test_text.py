"""Tokens, n-grams, hashes and encoded pictures."""

import contextlib
import io
import itertools
import re

import numpy as np
import pytest
from PIL import Image

from ferrule import ModelError
from ferrule.readers.onnx.operators import patterns
from tests.readers.onnx_format.graphs import MICROSOFT, Draw, load
from tests.readers.onnx_format.ml.nodes import Single, listed, sweep, texts


def n_grams(draw):
    dtype, shortest = draw.choice(np.int32, np.int64, str), draw.int(1, 3)
    pool, starts, count = [], [], 0
    for length in (1, 2, 3):
        grams = draw.generator.permutation([*itertools.product(range(3), repeat=length)])[: draw.int(length // 3, 5)]
        starts.append(len(pool))
        pool, count = pool + grams.ravel().tolist(), count + len(grams)
    attributes = {
        "mode": draw.choice("TF", "IDF", "TFIDF"),
        "min_gram_length": shortest,
        "max_gram_length": draw.int(shortest, 3),
        "max_skip_count": draw.int(0, 4),
        "ngram_counts": starts,
        "ngram_indexes": draw.generator.permutation(count).tolist(),
        "weights": draw.maybe(listed(draw, count)),
    }
    x = draw.integers(np.int64, *draw.ints(1, 3, draw.flag()), draw.int(1, 15), low=0, high=3).astype(dtype)
    if dtype is str:
        return Single(
            "TfIdfVectorizer", [x.astype(object)], attributes | {"pool_strings": [*map(str, pool)]}, domain=""
        )
    return Single("TfIdfVectorizer", [x], attributes | {"pool_int64s": pool}, domain="")


def some_texts(draw):
    shape = draw.ints(1, 3, draw.int(1, 2))
    made = ["".join(draw.generator.choice([*"aab é猫, ;\n"], draw.int(0, 12))) for _ in range(np.prod(shape))]
    return texts(*made).reshape(shape)


def tokenizer(draw):
    patterns = ("[a-z]+", r"\w\w+", "a|ab|aab", r"\b\S+\b", "[^ ]*", "(a)(b)?", r"a{2}[b\,]+", "[0-9a-c_ ]")
    separators = draw.choice([" ", ",|, ;", "é"], [r"\;", "[ ,]+", "b"], ["ab", "aa", "(,) "])
    rule = draw.choice({"tokenexp": draw.choice(*patterns)}, {"separators": separators[: draw.int(1, 3)]})
    rule = draw.choice(rule, rule, rule, {"tokenexp": "."}, {"separators": [""]})
    fewest = 1 if rule in ({"tokenexp": "."}, {"separators": [""]}) else draw.int(1, 3)
    attributes = {"mark": draw.flag(), "pad_value": "#", "mincharnum": fewest, **rule}
    return Single("Tokenizer", [some_texts(draw)], attributes, domain=MICROSOFT)


def murmur_hash(draw):
    numbers = draw.integers(draw.choice(np.int32, np.uint32, np.int64, np.uint64), 5)
    x = draw.choice(some_texts(draw), numbers, numbers.astype(draw.choice(np.float32, np.float64)))
    return Single(
        "MurmurHash3", [x], {"seed": draw.maybe(draw.int(0, 2**32)), "positive": draw.flag()}, domain=MICROSOFT
    )


MAKERS = [n_grams, tokenizer, murmur_hash]


@sweep
@pytest.mark.parametrize("make", MAKERS)
def test_draws_agree_with_onnxruntime(make, seeds):
    for seed in seeds:
        make(Draw(seed)).assert_agrees(f"seed {seed}")


def test_a_huge_skip_count_costs_no_more_than_the_tokens_allow():
    attributes = {"ngram_counts": [0, 0], "ngram_indexes": [0], "pool_int64s": [1, 2], "mode": "TF"}
    attributes |= {"min_gram_length": 2, "max_gram_length": 2**40, "max_skip_count": 2**40}
    assert Single("TfIdfVectorizer", [np.array([1, 2, 3, 2])], attributes, domain="").run()["y"].tolist() == [2]


PIXELS = Draw(0).integers(np.uint8, 5, 7, 3)


def decoder(pixels, kind="PNG", keep=None, **attributes):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, lossless=True)
    return Single("ImageDecoder", [np.frombuffer(stream.getvalue()[:keep], np.uint8)], attributes, domain="")


@pytest.mark.parametrize("kind", ["BMP", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"])
def test_a_lossless_picture_comes_back(kind):
    np.testing.assert_array_equal(decoder(PIXELS, kind).run()["y"], PIXELS)
    np.testing.assert_array_equal(decoder(PIXELS, kind, pixel_format="BGR").run()["y"], PIXELS[..., ::-1])


def test_grey_of_16_bits_is_scaled_and_not_clipped():
    grey = PIXELS[..., :1]
    deep = grey[..., 0].astype(np.uint16) * 257
    np.testing.assert_array_equal(decoder(deep, pixel_format="Grayscale").run()["y"], grey)
    np.testing.assert_array_equal(decoder(deep).run()["y"], grey.repeat(3, 2))


@pytest.mark.parametrize(("kind", "keep"), [("PNG", 3), ("PNG", 70), ("JPEG", 640), ("GIF", None)])
def test_what_cannot_be_decoded_is_an_empty_picture(kind, keep):
    assert decoder(PIXELS, kind, keep).run()["y"].shape == (0, 0, 3)


def test_a_picture_is_held_to_the_limit():
    single = decoder(np.zeros((300, 300), np.uint8))
    with pytest.raises(ModelError, match="tensor_bytes"):
        load(single.built(), config={"limits": {"tensor_bytes": 100_000}}).run(single.feeds)


def test_patterns_that_go_to_pythons_engine_match_as_in_re2():
    random = np.random.default_rng(0)
    pieces = [
        *"ab-_ ,.^$|]+*?#",
        r"\.",
        r"\-",
        r"\]",
        r"\\",
        r"\w",
        "{2}",
        "[a-c]",
        "[ab,]",
        r"[\^a]",
        "[^a]",
        "[a-c0-9_]",
    ]
    some = ["".join(random.choice([*"aabbc-_ ,.^]\\é\n0"], random.integers(0, 7))) for _ in range(200)]
    plain = 0
    for pattern in ("".join(random.choice(pieces, random.integers(1, 5))) for _ in range(1500)):
        with contextlib.suppress(ModelError):
            whole, searching = patterns.for_whole_texts(pattern), patterns.for_searching(pattern)
            oracle = patterns._in_re2(pattern, longest_match=True)
            if isinstance(whole, re.Pattern):
                assert [bool(whole.fullmatch(t)) for t in some] == [bool(oracle.fullmatch(t)) for t in some], pattern
            if isinstance(searching, re.Pattern):
                plain += 1
                assert [*map(searching.findall, some)] == [*map(oracle.findall, some)], pattern
    assert plain > 200


@pytest.mark.parametrize("pattern", ["(a+)+b", "a+a+b", "a*a*a*b", "[ab]+[ac]+d"])
def test_patterns_that_would_backtrack_stay_in_re2(pattern):
    assert not any(isinstance(each(pattern), re.Pattern) for each in (patterns.for_whole_texts, patterns.for_searching))
