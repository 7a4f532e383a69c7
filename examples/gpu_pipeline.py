"""Keeps a frame on the GPU from start to end: our kernel resizes it, Ferrule finds the person, our kernel blends.

    python examples/gpu_pipeline.py [PICTURE] [--output blended.png] [--model selfie_segmentation.tflite]

It needs `pip install pyopencl pillow matplotlib`. Without --model it takes MediaPipe's selfie segmenter from
MediaPipe's wheel, and without a picture, matplotlib's sample portrait.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from matplotlib.cbook import get_sample_data
from PIL import Image

import ferrule

KERNELS = """
__kernel void prepare(__global const uchar *frame, int width, int height, __global float *tensor) {
  const int x = get_global_id(0), y = get_global_id(1), columns = get_global_size(0), rows = get_global_size(1);
  const int source = (2 * y + 1) * height / (2 * rows) * width + (2 * x + 1) * width / (2 * columns);
  vstore3(convert_float3(vload3(source, frame)) / 255, y * columns + x, tensor);
}
__kernel void blend(__global uchar *frame, __global const float *mask, int columns, int rows) {
  const int x = get_global_id(0), y = get_global_id(1), width = get_global_size(0), height = get_global_size(1);
  const float person = mask[y * rows / height * columns + x * columns / width];
  const float3 pixel = convert_float3(vload3(y * width + x, frame));
  vstore3(convert_uchar3_sat_rte(mix((float3)(0, 160, 80), pixel, person)), y * width + x, frame);
}
"""


def selfie_segmenter() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        wheel = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "mediapipe==0.10.14"]
        subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder, *wheel], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as archive:
            return archive.read("mediapipe/modules/selfie_segmentation/selfie_segmentation.tflite")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", nargs="?", default=get_sample_data("grace_hopper.jpg", asfileobj=False))
    parser.add_argument("--output", default="blended.png")
    parser.add_argument("--model")
    arguments = parser.parse_args()

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([max(devices, key=lambda device: device.type & cl.device_type.GPU)]))
    program = cl.Program(queue.context, KERNELS).build()
    session = ferrule.load(arguments.model or selfie_segmenter(), backend="opencl", config={"opencl": {"queue": queue}})
    (source,), (result,) = session.inputs, session.outputs
    tensor, mask = (cla.empty(queue, info.shape, info.dtype) for info in (source, result))

    # With a camera, what follows is the loop over frames. Only its last line waits for the device.
    frame = cla.to_device(queue, np.array(Image.open(arguments.picture).convert("RGB")))
    size, model_size = frame.shape[1::-1], tensor.shape[2:0:-1]
    program.prepare(queue, model_size, None, frame.data, *np.int32(size), tensor.data)
    session.run(tensor, out={result.name: mask})
    program.blend(queue, size, None, frame.data, mask.data, *np.int32(model_size))
    Image.fromarray(frame.get()).save(arguments.output)
    print(f"Ran on {queue.device.name}, and saved {arguments.output}")


if __name__ == "__main__":
    main()
