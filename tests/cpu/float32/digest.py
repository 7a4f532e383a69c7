"""Prints a checksum of results from every loop that has an order for each kind of core. .ci/arm compares two cores'."""

import zlib

import numpy as np

from ferrule_cpu.device import CpuDevice
from tests.cpu.float32.nets import RELU6, Net

checksum = 0
for precision in ("fp32", "fp16"):
    net = Net()
    stem = net.add("map", net.conv(net.tensor((1, 40, 40, 3)), 32, 3, stride=2), **RELU6)
    outputs = [net.conv(net.depthwise(stem), 70), net.conv(stem, 32, 3), net.conv(stem, 44, 3, stride=2)]
    results, kernels = net.run(CpuDevice(1, precision=precision), outputs)
    assert "winograd" in kernels and all(np.isfinite(result).all() for result in results)
    checksum = zlib.crc32(b"".join(result.tobytes() for result in results), checksum)
print(checksum)
