// One compute unit of a Hopper, with a coroutine for each work-item. See simulated_hopper.py.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MOST_ITEMS = 1024, STACK_BYTES = 1 << 18, MOST_PENDING = 256, WARP = 32 };

typedef struct { int count, pending, phase; } Gate;
typedef struct { int arrived, round; } Meeting;
typedef struct { float *sums; int columns, adds, batch; uint32_t left, right; } Product;
typedef struct { uint32_t to; const void *from; int batch; } Copy;
typedef struct {
  ucontext_t context;
  int is_done, product_count, product_batches, copy_count, copy_batches;
  Product products[MOST_PENDING];
  Copy copies[MOST_PENDING];
  uint32_t shown[6];
} Item;

static Item items[MOST_ITEMS];
static ucontext_t scheduler;
static uint8_t local[LOCAL_BYTES];
static Gate gates[LOCAL_BYTES / 8];
static Meeting whole_group, warps[MOST_ITEMS / WARP];
static int item, group, group_size, has_progressed;
static void (*kernel)(void *), *arguments;

int get_local_id(int axis) { return item; }
int get_group_id(int axis) { return group; }
static void give_way(void) { swapcontext(&items[item].context, &scheduler); }

static void meet(Meeting *meeting, int count) {
  const int round = meeting->round;
  has_progressed = 1;
  if (++meeting->arrived == count) *meeting = (Meeting){0, round + 1};
  while (meeting->round == round) give_way();
  has_progressed = 1;
}
void meet_group(void) { meet(&whole_group, group_size); }
static void meet_warp(void) { meet(&warps[item / WARP], WARP); }

float widened(uint32_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float special = fraction ? NAN : INFINITY;
  const float finite = exponent ? ldexpf(1024 + fraction, exponent - 25) : fraction * 0x1p-24f;
  const float size = exponent == 31 ? special : finite;
  return bits & 0x8000 ? -size : size;
}
uint32_t narrowed(float x) {
  if (isnan(x)) return 0x7e00;
  const int exponent = fabsf(x) < 0x1p-14f ? -14 : isinf(x) ? 16 : ilogbf(x);
  const float bits = (exponent + 14) * 1024 + rintf(ldexpf(fabsf(x), 10 - exponent));
  return (signbit(x) ? 0x8000 : 0) | (uint32_t)fminf(bits, 0x7c00);
}

static void show(const uint32_t *words, int count) {
  meet_warp();
  memcpy(items[item].shown, words, 4 * count);
  meet_warp();
}
static uint32_t shown_by(int lane, int word) { return items[item / WARP * WARP + lane].shown[word]; }
uint32_t exchanged(uint32_t own, int lane) { return show(&own, 1), shown_by(lane, 0); }

// Of the 16x16 matrix that a warp shows, in the row of this lane's sum.
static float left_in_registers(int sum, int k) {
  return widened(shown_by(item % WARP / 4 * 4 + k % 8 / 2, sum / 2 % 2 + k / 8 * 2) >> k % 2 * 16);
}
static int column_of(int sum) { return sum / 4 * 8 + item % 4 * 2 + sum % 2; }

void mma(float *sums, const uint32_t *left, uint32_t low, uint32_t high) {
  show((uint32_t[]){left[0], left[1], left[2], left[3], low, high}, 6);
  for (int sum = 0; sum < 4; sum++)
    for (int k = 0; k < 16; k++) {
      const uint32_t pair = shown_by(column_of(sum) * 4 + k % 8 / 2, 4 + k / 8);
      sums[sum] += left_in_registers(sum, k) * widened(pair >> k % 2 * 16);
    }
}

// The swizzle is a function of the address: its bits 7 to 9 flip its bits 4 to 6.
static float in_slab(uint32_t descriptor, int row, int column) {
  const uint32_t address = (descriptor & 0x3fff) * 16 + row * 128 + column * 2;
  return widened(*(uint16_t *)(local + (address ^ (address >> 3 & 0x70))));
}

void weigh(float *sums, const uint32_t *left, uint32_t right) {
  show(left, 4);
  for (int sum = 0; sum < 32; sum++)
    for (int k = 0; k < 16; k++) sums[sum] += left_in_registers(sum, k) * in_slab(right, k, column_of(sum));
}

void product(float *sums, int columns, uint32_t left, uint32_t right, int adds) {
  Item *own = &items[item];
  own->products[own->product_count++] = (Product){sums, columns, adds, own->product_batches, left, right};
}
void commit_products(void) { items[item].product_batches++; }

static void multiply(Product product) {
  for (int sum = 0; sum < product.columns / 2; sum++) {
    const int row = item % 128 / WARP * 16 + item % WARP / 4 + sum / 2 % 2 * 8;
    float total = product.adds ? product.sums[sum] : 0;
    for (int k = 0; k < 16; k++) total += in_slab(product.left, row, k) * in_slab(product.right, column_of(sum), k);
    product.sums[sum] = total;
  }
}
void await_products(int spared) {
  Item *own = &items[item];
  int kept = 0;
  meet_warp();
  for (int n = 0; n < own->product_count; n++)
    if (own->products[n].batch < own->product_batches - spared) multiply(own->products[n]);
    else own->products[kept++] = own->products[n];
  own->product_count = kept;
  meet_warp();
}

void copy_chunk(uint32_t to, const void *from, int exists) {
  static const uint8_t zeros[16];
  Item *own = &items[item];
  memset(local + to, 0xff, 16);
  own->copies[own->copy_count++] = (Copy){to, exists ? from : zeros, own->copy_batches};
}
void commit_copies(void) { items[item].copy_batches++; }
void await_copies(int spared) {
  Item *own = &items[item];
  int kept = 0;
  for (int n = 0; n < own->copy_count; n++)
    if (own->copies[n].batch < own->copy_batches - spared) memcpy(local + own->copies[n].to, own->copies[n].from, 16);
    else own->copies[kept++] = own->copies[n];
  own->copy_count = kept;
}
void store_words(uint32_t to, uint32_t x, uint32_t y, uint32_t z, uint32_t w) {
  memcpy(local + to, (uint32_t[]){x, y, z, w}, 16);
}

void make_gate(uint32_t gate, int count) { gates[gate / 8] = (Gate){count, count, 0}; }
void arrive(uint32_t address, int does) {
  Gate *gate = &gates[address / 8];
  has_progressed = 1;
  if (does && !--gate->pending) *gate = (Gate){gate->count, gate->count, gate->phase + 1};
}
void arrive_after_copies(uint32_t gate) { give_way(), await_copies(-1), arrive(gate, 1); }
void copy_and_arrive(uint32_t to, const void *from, int bytes, uint32_t gate) {
  memcpy(local + to, from, bytes);
  arrive(gate, 1);
}
void await_gate(uint32_t gate, uint32_t parity) {
  while (gates[gate / 8].phase % 2 == parity) give_way();
  has_progressed = 1;
}

static void run_item(void) {
  kernel(arguments);
  items[item].is_done = has_progressed = 1;
}

// Gives 0 if the work-items of a group all wait for one another.
static int run_group(char *stacks) {
  memset(local, 0xff, sizeof local);
  for (item = 0; item < group_size; item++) {
    Item *own = &items[item];
    own->is_done = own->product_count = own->copy_count = 0;
    getcontext(&own->context);
    own->context.uc_stack = (stack_t){.ss_sp = stacks + (size_t)item * STACK_BYTES, .ss_size = STACK_BYTES};
    own->context.uc_link = &scheduler;
    makecontext(&own->context, run_item, 0);
  }
  for (int running = group_size; running;) {
    const int first = rand() % group_size, backwards = rand() % 2;
    has_progressed = running = 0;
    for (int n = 0; n < group_size; n++) {
      item = (first + (backwards ? group_size - n : n)) % group_size;
      if (!items[item].is_done) swapcontext(&scheduler, &items[item].context);
      running += !items[item].is_done;
    }
    if (running && !has_progressed) return 0;
  }
  return 1;
}

int launch(void (*entry)(void *), void *given, int groups, int size) {
  char *stacks = malloc((size_t)size * STACK_BYTES);
  kernel = entry, arguments = given, group_size = size;
  for (group = 0; group < groups && run_group(stacks);) group++;
  free(stacks);
  return group == groups;
}
