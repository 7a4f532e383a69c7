"""What the generators know about a device. Every fact about a vendor is in the table here."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule_opencl.compiler.codegen.sizes import floor_power_of_two

#: Kernels index with 32-bit integers, and may step a little past a tensor's end before they check.
MAX_ELEMENTS = 2**31 - 2**20


@dataclass(frozen=True)
class Vendor:
    name: str
    #: Lower-case words, any of which in the device's name or vendor selects this row.
    marks: tuple[str, ...]
    #: The size of a work-group where the kernel has no preference.
    group: int
    #: Work-items that keep one compute unit busy.
    busy_items: int
    #: The most sums that a work-item of a matrix product holds in registers.
    accumulators: int
    #: Beyond this many 32-bit registers a work-item spills to memory, or leaves room for too few others.
    register_limit: int | None = None
    #: Whether local memory is faster than the cache, so that operands are worth copying to it.
    fast_local_memory: bool = False
    #: Whether work-items of a group run side by side, so that splitting one sum among them pays.
    parallel_groups: bool = True
    #: Whether copies to the device go faster from memory that the driver has pinned.
    pinned_staging: bool = False
    #: Whether the compiler's time goes into the kernels rather than into starting. Each is then a program of its own,
    #: and several processes build them.
    builds_kernels_apart: bool = False
    #: The build option that grants each work-item a number of registers. Without it NVIDIA's compiler saves
    #: registers by issuing loads one at a time, and a small kernel takes as long as all their latencies together.
    registers_option: str | None = None
    build_options: tuple[str, ...] = ()
    #: Whether several threads may each work in a queue of their own.
    overlaps_queues: bool = True
    #: See `Target`. The numbers are LiteRT's.
    flush_period: int = 0


VENDORS = (
    Vendor(
        "nvidia",
        ("nvidia",),
        group=256,
        busy_items=512,
        accumulators=64,
        fast_local_memory=True,
        pinned_staging=True,
        builds_kernels_apart=True,
        registers_option="-cl-nv-maxrregcount={}",
    ),
    Vendor(
        "amd",
        ("advanced micro", "amd", "radeon"),
        group=256,
        busy_items=512,
        accumulators=64,
        fast_local_memory=True,
        pinned_staging=True,
    ),
    Vendor("intel", ("intel",), group=128, busy_items=56, accumulators=32, fast_local_memory=True),
    Vendor("apple", ("apple",), group=256, busy_items=512, accumulators=32, fast_local_memory=True),
    # Arm's guide gives a work-item 64 registers, and says that local memory is ordinary cached memory.
    Vendor("mali", ("mali",), group=64, busy_items=256, accumulators=16, register_limit=64, flush_period=24),
    # As in LiteRT's convolution for Adreno: up to 32 sums, no local memory, and little unrolling.
    Vendor(
        "adreno",
        ("adreno", "qualcomm"),
        group=128,
        busy_items=1024,
        accumulators=32,
        register_limit=64,
        flush_period=16,
    ),
    Vendor(
        "powervr",
        ("powervr", "imagination"),
        group=64,
        busy_items=256,
        accumulators=16,
        register_limit=64,
        flush_period=16,
    ),
    # The checker gets the kernels of a desktop GPU, since those are the ones that can race. Its optimiser makes
    # integers of odd widths, which its interpreter then fails to wrap around.
    Vendor(
        "oclgrind",
        ("oclgrind",),
        group=64,
        busy_items=256,
        accumulators=64,
        fast_local_memory=True,
        build_options=("-cl-opt-disable",),
        overlaps_queues=False,
    ),
)
#: Adreno, and Mali before Valhall, cache reads from images better than reads from buffers.
FASTER_WITH_IMAGES = ("adreno", "qualcomm", "mali-t", *(f"mali-g{n} " for n in (31, 51, 52, 71, 72, 76)))
OTHER_GPU = Vendor("other", (), group=64, busy_items=256, accumulators=16, register_limit=64)
#: Mesa's driver for processors runs work-items in the lanes of vectors. It builds a phone's kernels in far less time.
LLVMPIPE = Vendor("llvmpipe", ("llvmpipe",), group=64, busy_items=16, accumulators=16, register_limit=64)
PROCESSOR = Vendor("cpu", (), group=64, busy_items=16, accumulators=64, parallel_groups=False)


@dataclass(frozen=True)
class Target:
    name: str
    #: Changes whenever a binary from before might not be valid.
    identity: str
    vendor: Vendor
    compute_units: int
    max_group: int
    local_bytes: int
    max_allocation: int
    global_bytes: int
    doubles: bool
    exact_division: bool
    #: Whether arithmetic on halves is native, rounds to nearest and keeps subnormals. Adreno flushes those to zero.
    half_arithmetic: bool
    #: Whether inline PTX reaches `mma.sync` on halves: NVIDIA from compute capability 8.0.
    tensor_cores: bool
    #: Whether inline PTX has release and acquire, which chains need: NVIDIA from 7.0.
    chains: bool
    #: Whether it has `wgmma`: NVIDIA's compute capability 9.0, and no later one.
    warpgroups: bool = False
    #: Whether its PTX has `fence.acquire`: NVIDIA from 9.0, with a driver from 570.
    acquire_fences: bool = False
    #: The keys of `dots.DOT_PRODUCTS` that it has, the best first.
    dot_products: tuple[str, ...] = ()
    #: The most rows of a 2-D image, or 0 if the device has no images.
    image_rows: int = 0
    #: Whether a released command buffer keeps its programs for good, as in Intel's CPU runtime 2026.2.
    leaks_recordings: bool = False
    #: Whether it has 64-bit integers, which the embedded profile may lack.
    longs: bool = True
    #: Whether its own sin, cos and tan link.
    trigonometry: bool = True
    #: The launches after which the driver wants a flush, or 0. It may start none of them before.
    flush_period: int = 0

    @property
    def prefers_images(self) -> bool:
        return any(mark in f"{self.name.lower()} " for mark in FASTER_WITH_IMAGES)

    @property
    def group(self) -> int:
        """The usual size of a work-group: a power of two."""
        return floor_power_of_two(min(self.vendor.group, self.max_group))

    @property
    def busy_items(self) -> int:
        return self.compute_units * self.vendor.busy_items
