"""The sampler, against each rule written out with a full sort."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule.language.sampling import Sampling, TokenSampler


def chances(logits, temperature, top_k, top_p, min_p):
    order = np.argsort(-logits)[: top_k or None]
    weights = np.exp((logits[order].astype(float) - logits.max()) / temperature)
    weights /= weights.sum()
    is_kept = (weights.cumsum() - weights < top_p) & (weights >= min_p * weights[0])
    is_kept[0] = True
    found = np.zeros(len(logits))
    found[order[is_kept]] = weights[is_kept] / weights[is_kept].sum()
    return found


@pytest.mark.parametrize("size", [7, 5003])
def test_each_cut_leaves_the_tokens_that_it_should(size):
    logits = np.random.default_rng(size).standard_normal(size, np.float32) * 3
    for choices in itertools.product([0.3, 1.7], [0, 1, 40, 600], [0, 0.5, 0.95, 1], [0, 0.05, 1]):
        tokens, weights = TokenSampler(Sampling(None, *choices), []).candidates(logits, logits.max())
        found = np.zeros(size)
        found[slice(None) if tokens is None else tokens] = weights / weights.sum()
        np.testing.assert_allclose(found, chances(logits, *choices), atol=1e-5, err_msg=str(choices))


def test_draws_follow_the_chances():
    logits, sampler = np.float32([0, 2, -np.inf, 1, -1]), TokenSampler(Sampling(temperature=1, top_k=3, seed=0), [])
    counts = np.bincount([sampler.choose(logits) for _ in range(3000)], minlength=5)
    np.testing.assert_allclose(counts / 3000, chances(logits, 1, 3, 1, 0), atol=0.025)


def test_the_penalty_falls_once_on_each_token_of_the_prompt_and_the_reply():
    sampler = TokenSampler(Sampling(repetition_penalty=2), [0, 0])
    assert [sampler.choose(np.float32([4, 3, 1.9])) for _ in range(2)] == [1, 0]
    assert sampler.choose(np.float32([-1, -1, -1.5])) == 2


def test_a_tiny_temperature_is_greedy_and_nan_is_an_error():
    assert TokenSampler(Sampling(temperature=1e-300), []).choose(np.float32([1, 30, 2])) == 1
    with pytest.raises(ferrule.ModelError, match="nan"):
        TokenSampler(Sampling(), []).choose(np.float32([1, np.nan]))


def test_a_cut_asks_a_greedy_model_to_sample():
    assert Sampling().changed(top_p=0.9).temperature == 1
    assert Sampling().changed(top_p=0.9, temperature=0).temperature == Sampling().changed(seed=1).temperature == 0
