// AMX in plain C, by Intel's description of its instructions. A build that includes this first runs the AMX kernel on any
// AVX-512 processor, and lets AddressSanitizer see what it reads and writes.
#define AMX_STAND_IN

static __thread struct {
    struct {
        unsigned char header[16];
        unsigned short row_bytes[16];
        unsigned char rows[16];
    } shapes;
    union {
        unsigned char bytes[16][64];
        signed char weights[16][64];
        int sums[16][16];
        float floats[16][16];
        unsigned short bfloats[16][32];
    } tiles[8];
} amx __attribute__((unused));

#define AMX_EACH_ROW(tile) for (int row = 0; row < amx.shapes.rows[tile]; row++)
#define AMX_CONFIGURE(given) __builtin_memcpy(&amx.shapes, &given, 64)
#define AMX_RELEASE() __builtin_memset(&amx, 0, sizeof amx)
#define AMX_ZERO(to) __builtin_memset(&amx.tiles[to], 0, 1024)
#define AMX_LOAD(to, from, stride) \
    AMX_EACH_ROW(to) __builtin_memcpy(amx.tiles[to].bytes[row], (const char *)(from) + row * (stride), amx.shapes.row_bytes[to])
#define AMX_STORE(to, stride, from) \
    AMX_EACH_ROW(from) __builtin_memcpy((char *)(to) + row * (stride), amx.tiles[from].bytes[row], amx.shapes.row_bytes[from])
#define AMX_DOT(to, a, b)                                 \
    AMX_EACH_ROW(to)                                      \
    for (int k = 0; k < amx.shapes.row_bytes[a]; k++)     \
        for (int lane = 0; lane < 16; lane++)             \
            amx.tiles[to].sums[row][lane] += amx.tiles[a].bytes[row][k] * amx.tiles[b].weights[k / 4][4 * lane + k % 4]
#define AMX_DOT_SIGNED_INPUTS(to, a, b)                   \
    AMX_EACH_ROW(to)                                      \
    for (int k = 0; k < amx.shapes.row_bytes[a]; k++)     \
        for (int lane = 0; lane < 16; lane++)             \
            amx.tiles[to].sums[row][lane] += amx.tiles[a].weights[row][k] * amx.tiles[b].bytes[k / 4][4 * lane + k % 4]
#define AMX_STREAM AMX_LOAD

// So are the instructions for bfloat16, whose kernels then run with AVX2 as well.
static inline unsigned short nearest_bfloat(float value) {
    unsigned bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return (unsigned short)(value != value ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static inline float widened_bfloat(unsigned short narrow) {
    const unsigned bits = (unsigned)narrow << 16;
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

#define AMX_DOT_BFLOATS(to, a, b)                                                            \
    AMX_EACH_ROW(to)                                                                         \
    for (int k = 0; k < amx.shapes.row_bytes[a] / 2; k++)                                    \
        for (int lane = 0; lane < 16; lane++)                                                \
            amx.tiles[to].floats[row][lane] += widened_bfloat(amx.tiles[a].bfloats[row][k]) * \
                                               widened_bfloat(amx.tiles[b].bfloats[k / 2][2 * lane + k % 2])
