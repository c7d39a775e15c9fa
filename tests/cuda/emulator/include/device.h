// The words that CUDA adds to C++, so that g++ can build a kernel's own source.
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <stddef.h>

#include <type_traits>

#include "device_math.h"
#include "scheduler.h"

#define __CUDACC_VER_MAJOR__ 12
#define __global__
#define __host__
#define __forceinline__
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define __constant__
#define __shared__ static  // Blocks run one after another, so one copy serves them all.

constexpr int warpSize = 32;

namespace emulator {

template <class To, class From>
To bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

// A lane outside its group of `width` keeps its own value.
template <class T, class Pick>
T shuffle(int site, Pick pick, unsigned mask, T value, int operand, int width = warpSize) {
  const unsigned long long* offers = exchange(mask, bits<unsigned long long>(value), site);
  const int me = lane() % width, source = pick(me, operand, width);
  return 0 <= source && source < width ? bits<T>(offers[lane() - me + source]) : value;
}

inline int by_index(int, int index, int width) { return index % width; }
inline int by_xor(int me, int flipped, int) { return me ^ flipped; }
inline int from_below(int me, int distance, int) { return me - distance; }
inline int from_above(int me, int distance, int) { return me + distance; }

inline unsigned ballot(int site, unsigned mask, bool vote) {
  const unsigned long long* offers = exchange(mask, vote, site);
  unsigned votes = 0;
  for (int i = 0; i < warpSize; i++) votes |= unsigned(offers[i] == 1) << i;
  return votes;
}

inline void gather_warp(int site, unsigned mask = ~0u) { exchange(mask, 0, site); }

template <int... I>
struct Places {};

// The driver hands over a pointer to each argument, and knows nothing of their types.
template <class... Parameters, int... I>
void call(void (*kernel)(Parameters...), void** arguments, Places<I...>) {
  kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, Places<__integer_pack(sizeof...(Parameters))...>{});
}

}  // namespace emulator

#define __syncthreads() emulator::barrier(__LINE__)
#define __syncwarp(...) emulator::gather_warp(__LINE__ __VA_OPT__(, ) __VA_ARGS__)
#define __ballot_sync(...) emulator::ballot(__LINE__, __VA_ARGS__)
#define __shfl_sync(...) emulator::shuffle(__LINE__, emulator::by_index, __VA_ARGS__)
#define __shfl_xor_sync(...) emulator::shuffle(__LINE__, emulator::by_xor, __VA_ARGS__)
#define __shfl_up_sync(...) emulator::shuffle(__LINE__, emulator::from_below, __VA_ARGS__)
#define __shfl_down_sync(...) emulator::shuffle(__LINE__, emulator::from_above, __VA_ARGS__)

// Only one thread runs at a time, so any update is atomic. The types are those that CUDA has.
#define ATOMIC(name, T, result)          \
  inline T name(T* address, T value) {   \
    const T old = *address;              \
    *address = result;                   \
    return old;                          \
  }
#define INTEGER_ATOMICS(T)                            \
  ATOMIC(atomicAdd, T, old + value)                   \
  ATOMIC(atomicMax, T, old > value ? old : value)     \
  ATOMIC(atomicMin, T, old < value ? old : value)     \
  inline T atomicCAS(T* address, T expected, T value) { \
    const T old = *address;                           \
    if (old == expected) *address = value;            \
    return old;                                       \
  }
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ATOMIC(atomicMax, long long, old > value ? old : value)
ATOMIC(atomicMin, long long, old < value ? old : value)
ATOMIC(atomicAdd, float, old + value)
ATOMIC(atomicAdd, double, old + value)
#undef ATOMIC
#undef INTEGER_ATOMICS

inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __float_as_int(float x) { return emulator::bits<int>(x); }
inline float __int_as_float(int x) { return emulator::bits<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::bits<double>(x); }

// Every device function is inline, so that g++ makes code only for those that a kernel calls.
#ifdef STANDARD_MATH
#define __device__
#else
#define __device__ __inline__
#define inline
#endif
