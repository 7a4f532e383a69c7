"""Writes recorded.json: some of the logits that transformers gives for each seeded model.

Run `python -m tests.language.record` in an environment with torch, transformers and gguf, which the tests do not need.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from tests.language import seeded

RECORDED = Path(__file__).with_name("recorded.json")
#: The shorter is inside the original context of the model that changes its angles past it.
LENGTHS = (12, len(seeded.IDS))


def sample(logits):
    """One logit of each row, each from another column."""
    rows = np.arange(len(logits))
    return logits[rows, rows * 13]


def main():
    import torch
    import transformers

    lines = []
    for case in seeded.CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            seeded.write_folder(Path(folder), case)
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
            runs = [model(torch.tensor([seeded.IDS[:length]])).logits[0].detach().numpy() for length in LENGTHS]
        lines.append(f'"{case}": {json.dumps([sample(logits).astype(float).round(6).tolist() for logits in runs])}')
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
