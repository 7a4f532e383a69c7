"""The GPUs, as Rusticl describes them."""

from __future__ import annotations

from typing import NamedTuple

from ferrule_opencl.compiler.target import VENDORS, Target


class MobileGpu(NamedTuple):
    target: Target
    #: Mesa's driver, and what makes its shim this GPU and its compiler print.
    driver: str
    variables: dict[str, str]


def _target(name: str, vendor: str, compute_units: int, max_group: int, half_arithmetic: bool = False) -> Target:
    return Target(
        name=name,
        identity=name,
        vendor=next(row for row in VENDORS if row.name == vendor),
        compute_units=compute_units,
        max_group=max_group,
        local_bytes=32768,
        max_allocation=1 << 30,
        global_bytes=4 << 30,
        doubles=False,
        exact_division=False,
        half_arithmetic=half_arithmetic,
        tensor_cores=False,
        chains=False,
        image_rows=16384,
        trigonometry=False,  # as a session finds when it tries
    )


def _mali(target: Target, number: str) -> MobileGpu:
    return MobileGpu(target, "panfrost", {"PAN_GPU_ID": number, "BIFROST_MESA_DEBUG": "shaderdb"})


GPUS = {
    "Mali-G52": _mali(_target("Mali-G52 r1 MC2", "mali", 2, 256), "7212"),
    "Mali-G610": _mali(_target("Mali-G610 MC4", "mali", 4, 512), "a867"),
    # Arm's own driver keeps subnormal halves, and so gets other kernels in fp16.
    "Mali-G610-halves": _mali(_target("Mali-G610 MC4", "mali", 4, 512, half_arithmetic=True), "a867"),
    "Adreno-660": MobileGpu(
        _target("FD660", "adreno", 2, 1024), "freedreno", {"FD_GPU_ID": "660", "IR3_SHADER_DEBUG": "cs"}
    ),
}
