import pytest

from tests.stress.random_graphs import check_graph

TRANSPOSED_CONVOLUTION_OF_NOTHING = 5781


@pytest.mark.parametrize("seed", [*range(500), TRANSPOSED_CONVOLUTION_OF_NOTHING])
def test_cpu_and_reference_agree_with_onnxruntime(seed):
    check_graph(seed, ["reference", "cpu"])


@pytest.mark.parametrize("seed", range(500, 560))
def test_opencl_agrees_with_onnxruntime(seed, opencl):
    check_graph(seed, [opencl])
