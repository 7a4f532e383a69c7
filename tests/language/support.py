import numpy as np

SMOL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"


def distance(found, expected):
    """The largest difference, over the largest magnitude."""
    return np.abs(np.subtract(found, expected)).max() / np.abs(expected).max()


def greedy(model, prompt, count=8, **choices):
    return [token.id for token in model.generate(prompt, max_tokens=count, temperature=0, **choices)]


def greedy_by_logits(logits_of, ids, count=8, end=2):
    """With no cache: the whole sequence again for each token."""
    ids, start = list(ids), len(ids)
    while len(ids) < start + count and (token := int(logits_of(ids)[-1].argmax())) != end:
        ids.append(token)
    return ids[start:]
