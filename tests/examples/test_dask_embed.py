import runpy
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client
from tokenizers import Tokenizer

from benchmarks import peers, sources
from tests.models.support import zoo_path

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_embed.py"


def expected_vectors(lines):
    oracle = peers.oracle(zoo_path("minilm.onnx"))
    tokenizer = Tokenizer.from_file(str(sources.from_hub("Xenova/all-MiniLM-L6-v2", "tokenizer.json")))
    tokenizer.no_padding()
    for line in lines:
        ids = np.array([tokenizer.encode(line).ids])
        (states,) = oracle({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}).values()
        yield states[0].mean(axis=0) / np.linalg.norm(states[0].mean(axis=0))


def test_a_local_cluster_embeds_every_line_with_one_load_for_each_worker(tmp_path):
    zoo_path("minilm.onnx")
    example = runpy.run_path(str(EXAMPLE))
    lines = ["" if number % 97 == 0 else f"Line {number} is{' very' * (number % 5)} short" for number in range(1100)]
    (tmp_path / "lines.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")

    def count_loads(dask_worker):
        from ferrule import readers

        dask_worker.loads, read = [], readers.format_of
        readers.format_of = lambda data: dask_worker.loads.append(1) or read(data)

    before = set(psutil.Process().children(recursive=True))
    with example["local_cluster"](workers=2) as cluster, Client(cluster) as client:
        client.run(count_loads)
        example["embed_file"](client, tmp_path / "lines.txt", tmp_path / "vectors.npy")
        assert list(client.run(lambda dask_worker: len(dask_worker.loads)).values()) == [1, 1]
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        processes = {psutil.Process(), *psutil.Process().children(recursive=True)} - before
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        assert set(listening) == {"127.0.0.1"}

    vectors = np.load(tmp_path / "vectors.npy")
    assert vectors.shape == (1100, 384)
    rows = [0, 1, 255, 256, 700, 1099]
    np.testing.assert_allclose(vectors[rows], list(expected_vectors(lines[row] for row in rows)), atol=1e-5)
