"""The inline PTX for NVIDIA's compute capability 9.0: warpgroup products, and the copies and barriers that feed them.

The driver's compiler refuses `wgmma`, so each such instruction is a marked comment, which `driver/programs.py` turns
into code. Places in local memory are byte addresses, as uints.

An operand of `wgmma` is a *slab*: rows of 64 halves, starting at a multiple of 1,024 bytes. The eight 16-byte chunks of
a row are swizzled: chunk `c` of row `r` lies at place `c ^ r % 8`.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from ferrule_opencl.compiler.codegen.kernel import Kernel

#: The work-items that run one product together, and the rows of that product.
WARPGROUP, PRODUCT_ROWS = 128, 64
#: The depth of one instruction, and the halves and the bytes in a row of a slab.
PRODUCT_DEPTH, SLAB_DEPTH, ROW_BYTES = 16, 64, 128
SLAB_ALIGNMENT = 1024
#: What a work-group may have, although the device reports 48 kB.
LOCAL_BYTES = 227 * 1024
MARK = "//sm_90a "
#: Marks a kernel that has no `wgmma` but counts on that much.
LARGE_LOCAL_MEMORY = "// More local memory than the device reports.\n"

#: The first build is only for its PTX. `trap` leaves the assembler nothing to do, and goes with the marks.
WARPGROUPS = rf"""
#define BEGIN_WARPGROUPS __asm__ volatile("trap; {MARK}");
#define BEGIN_PRODUCTS __asm__ volatile("{MARK}wgmma.fence.sync.aligned;" ::: "memory");
#define COMMIT_PRODUCTS __asm__ volatile("{MARK}wgmma.commit_group.sync.aligned;" ::: "memory");
#define AWAIT_PRODUCTS(spared) __asm__ volatile("{MARK}wgmma.wait_group.sync.aligned " #spared ";" ::: "memory");
#define PIN(x) __asm__ volatile("" : "+f"(x) :: "memory");
#define PIN_BITS(x) __asm__ volatile("" : "+r"(x) :: "memory");
#define SHOW_TO_PRODUCTS __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#define COMMIT_COPIES __asm__ volatile("cp.async.commit_group;" ::: "memory");
#define AWAIT_COPIES(spared) __asm__ volatile("cp.async.wait_group " #spared ";" ::: "memory");
#define local_address(array) (uint)(size_t)(array)
static inline int uniform(int own) {{
  int first;
  __asm__ volatile("shfl.sync.idx.b32 %0, %1, 0, 31, -1;" : "=r"(first) : "r"(own));
  return first;
}}
static inline void copy_chunk(uint to, __global const half *from, bool exists) {{
  __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(exists ? 16 : 0));
}}
static inline void store_chunk(uint to, uint4 bits) {{
  __asm__ volatile("st.shared.v4.b32 [%0], {{%1, %2, %3, %4}};"
      :: "r"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}}
"""

#: A gate is an `mbarrier`. It opens when it has had its count of arrivals and any bytes that it was told to expect,
#: and then starts its next phase. `await_gate` returns once the latest phase with this parity is over.
GATES = r"""
static inline void make_gate(uint gate, int count) {
  __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(gate), "r"(count) : "memory");
}
static inline void arrive(uint gate, bool does) {
  __asm__ volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
      :: "r"(gate), "r"((int)does) : "memory");
}
static inline void arrive_after_copies(uint gate) {
  __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(gate) : "memory");
}
static inline void copy_and_arrive(uint to, __global const half *from, int bytes, uint gate) {
  __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(gate), "r"(bytes) : "memory");
  __asm__ volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :: "r"(to), "l"(from), "r"(bytes), "r"(gate) : "memory");
}
static inline void await_gate(uint gate, uint parity) {
  __asm__ volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }"
      :: "r"(gate), "r"(parity) : "memory");
}
"""

#: The high word of a slab's descriptor: 128-byte swizzling, and 1,024 bytes from one eight rows to the next.
_DESCRIPTOR = 1 << 30 | SLAB_ALIGNMENT >> 4


def _instruction(columns: int, left: str, flags: str, setup: str, operands: str) -> str:
    count = columns // 2
    sums = ", ".join(f"%{number}" for number in range(count))
    outputs = ", ".join(f'"+f"(sums[{number}])' for number in range(count))
    return (
        f'__asm__ volatile("{MARK}{{ .reg .b64 a, b; .reg .pred p; setp.ne.b32 p, %{count}, 0; '
        f"mov.b64 b, {{%{count + 1}, {_DESCRIPTOR}}}; {setup}"
        f'wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{sums}}}, {left}, b, p, 1, 1, {flags}; }}" '
        f': {outputs} : "r"(adds), "r"(right), {operands});'
    )


@cache
def product_of_slabs(columns: int) -> str:
    """`sums` become, or if `adds` gain, 64 rows of one slab times the transpose of `columns` rows of another.

    A lane has two neighbouring columns of every eight: first of row `warp * 16 + lane / 4`, then of the row 8 further.
    """
    setup = f"mov.b64 a, {{%{columns // 2 + 2}, {_DESCRIPTOR}}}; "
    instruction = _instruction(columns, "a", "0, 0", setup, '"r"(left)')
    return f"#define PRODUCT_{columns}(sums, left, right, adds) {instruction}\n"


def _weighing() -> str:
    left = ", ".join(f"%{SLAB_DEPTH // 2 + 2 + number}" for number in range(4))
    operands = ", ".join(f'"r"(left[{number}])' for number in range(4))
    return f"#define WEIGH(sums, left, right, adds) {_instruction(SLAB_DEPTH, f'{{{left}}}', '1', '', operands)}\n"


#: The same for a left matrix in four registers, which lie as sums do, times 16 rows of a slab as they are.
WEIGH = _weighing()


def slabs(kernel: Kernel, nbytes: int) -> str:
    """Begin a kernel that has this much in slabs. Gives the address of the first."""
    kernel.need(WARPGROUPS)
    kernel.line("BEGIN_WARPGROUPS")
    array = kernel.local_array("uint4", (nbytes + SLAB_ALIGNMENT) // 16, 16)
    return kernel.let("uint", f"(local_address({array}) + {SLAB_ALIGNMENT - 1}) & ~{SLAB_ALIGNMENT - 1}u")


def described(kernel: Kernel, address: str) -> str:
    """The low word of a descriptor. Adding 1 to it goes 16 bytes on."""
    return kernel.let("uint", f"(({address}) >> 4 & 0x3fff) | 0x10000")


def own_chunk(kernel: Kernel, item: str) -> str:
    """Where in a slab a work-item puts chunk `item % 8` of row `item / 8`."""
    return kernel.index(f"{item} / 8 * {ROW_BYTES} + (({item} ^ {item} / 8) % 8) * 16")


def pin(kernel: Kernel, arrays: Iterable[str], length: int, macro: str = "PIN") -> None:
    """The compiler does not know that products run on, and would move the uses of their registers past a wait."""
    for array in arrays:
        with kernel.loop(length, unroll=length) as number:
            kernel.line(f"{macro}({array}[{number}])")
