// Runs a kernel on the CPU: one block at a time, with a fiber for each of its threads.
//
// A thread runs until it must wait, and a warp runs as far as it can before the next one starts.
// That is the most lopsided order that CUDA allows. Running it both forward and in reverse makes a
// missing barrier change the result.
#include "scheduler.h"

#include <stdlib.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10, RANK = 6;

enum State { READY, IN_WARP, AT_BARRIER, FINISHED };

struct Fiber {
  void* registers[5];
  bool started;
  State state;
  int site;
  unsigned mask;
  unsigned long long offer;
  dim3 index;
};

Fiber fibers[MAX_THREADS], scheduler;
int running;
unsigned long long offers[WARP];
void (*kernel)(void**);
void** arguments;

// GCC's own setjmp saves three words. swapcontext would make a system call on every switch.
__attribute__((noinline)) void jump(Fiber& to) { __builtin_longjmp(to.registers, 1); }

__attribute__((noinline)) void wait(State state, int site) {
  Fiber& me = fibers[running];
  me.state = state;
  me.site = site;
  if (!__builtin_setjmp(me.registers)) jump(scheduler);
}

void run_kernels() {
  for (;;) {
    kernel(arguments);
    wait(FINISHED, 0);
  }
}

__attribute__((noinline)) void start(Fiber& fiber) {
  static char* stacks = static_cast<char*>(malloc(size_t(MAX_THREADS) * STACK_BYTES));
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks + size_t(&fiber - fibers) * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_kernels, 0);
  fiber.started = true;
  setcontext(&context);
}

__attribute__((noinline)) void resume(int thread) {
  Fiber& fiber = fibers[running = thread];
  threadIdx = fiber.index;
  if (!__builtin_setjmp(scheduler.registers)) fiber.started ? jump(fiber) : start(fiber);
}

int nth(int i, int count, bool reverse) { return reverse ? count - 1 - i : i; }

// Runs a warp up to its next barrier. False if its lanes disagree about a shuffle.
bool run_warp(int first, int lanes, bool reverse) {
  Fiber* warp = fibers + first;
  for (;;) {
    const Fiber* waiting = nullptr;
    for (int i = 0; i < lanes; i++) {
      const int lane = nth(i, lanes, reverse);
      if (warp[lane].state == READY) resume(first + lane);
      if (warp[lane].state == IN_WARP) waiting = &warp[lane];
    }
    if (!waiting) return true;
    const unsigned mask = waiting->mask;
    if (!(mask >> (waiting - warp) & 1)) return false;
    for (int lane = 0; lane < WARP; lane++) {
      offers[lane] = ~0ull;
      if (!(mask >> lane & 1)) continue;
      if (lane >= lanes || warp[lane].state != IN_WARP) return false;
      if (warp[lane].site != waiting->site) return false;
      offers[lane] = warp[lane].offer;
      warp[lane].state = READY;
    }
  }
}

const char* run_block(int threads, bool reverse) {
  const int warps = (threads + WARP - 1) / WARP;
  do {
    for (int t = 0; t < threads; t++) fibers[t].state = READY;
    for (int i = 0; i < warps; i++) {
      const int first = WARP * nth(i, warps, reverse);
      if (!run_warp(first, threads - first < WARP ? threads - first : WARP, reverse)) {
        return "only some lanes of a warp reached a shuffle";
      }
    }
    for (int t = 1; t < threads; t++) {
      if (fibers[t].state != fibers[0].state || fibers[t].site != fibers[0].site) {
        return "only some threads of a block reached a barrier";
      }
    }
  } while (fibers[0].state != FINISHED);
  return nullptr;
}

dim3 unravel(unsigned long long i, dim3 size) {
  return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
}

// CuPy's arrays and indexers are some words, and then two numbers for each axis. See ranks.py.
void** padded(void** given, const char* padding, int count) {
  static void* pointers[256];
  static long words[256][2 + 2 * RANK];
  for (int i = 0; i < count; i++) {
    const int head = padding[2 * i], rank = padding[2 * i + 1];
    const long* from = static_cast<const long*>(given[i]);
    long* to = words[i];
    pointers[i] = head ? to : given[i];
    if (!head) continue;
    for (int k = 0; k < head; k++) *to++ = *from++;
    for (int k = 0; k < 2 * RANK; k++) *to++ = k % RANK < RANK - rank ? 1 : *from++;
  }
  return pointers;
}

}  // namespace

void emulator::barrier(int site) { wait(AT_BARRIER, site); }

const unsigned long long* emulator::exchange(unsigned mask, unsigned long long offer, int site) {
  fibers[running].mask = mask;
  fibers[running].offer = offer;
  wait(IN_WARP, site);
  return offers;
}

int emulator::lane() { return running % WARP; }

// Returns what went wrong, or null. `shape` holds the grid's three sizes and then the block's.
extern "C" const char* launch(void (*body)(void**), void** given, const dim3* shape,
                              const char* padding, int count, bool reverse) {
  kernel = body, gridDim = shape[0], blockDim = shape[1];
  arguments = count ? padded(given, padding, count) : given;
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  const long long blocks = 1ll * gridDim.x * gridDim.y * gridDim.z;
  for (int t = 0; t < threads; t++) fibers[t].index = unravel(t, blockDim);
  for (long long i = 0; i < blocks; i++) {
    blockIdx = unravel(reverse ? blocks - 1 - i : i, gridDim);
    if (const char* problem = run_block(threads, reverse)) {
      for (Fiber& fiber : fibers) fiber.started = false;  // Some are stuck inside the kernel.
      return problem;
    }
  }
  return nullptr;
}
