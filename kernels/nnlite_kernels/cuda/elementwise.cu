// Any elementwise formula in one pass. FORMULA is its steps, which elementwise.py writes. The
// results are dense, in the order in which threads are numbered, and an input may have any strides.
#include "common.cuh"

constexpr int AXES = 6;

// The fastest axis comes first. `arrays` holds the inputs, and then the results.
struct Walk {
  u64 arrays[12];
  i64 strides[72];
  u32 sizes[6];
  int rank;
  float numbers[32];
};

INLINE float maximum(float a, float b) { return larger(a, b); }
INLINE float minimum(float a, float b) { return a < b || a != a ? a : b; }

// Python's remainder, which has the divisor's sign, and the quotient that goes with it.
INLINE float modulo(float a, float b) {
  const float rest = fmodf(a, b);
  return rest == 0 ? copysignf(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE float floor_divide(float a, float b) {
  if (b == 0) return a / b;
  const float rest = fmodf(a, b);
  const float whole = rintf((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return whole == 0 ? copysignf(0, a / b) : whole;
}

#define INPUT(type, k) (*(const type*)at[k])
#define RESULT(type, k) ((type*)walk.arrays[INPUTS + k])[i]

KERNEL run(Walk walk, i64 count) {
  for (i64 i : grid_x(count)) {
    u64 at[INPUTS];
    u32 rest = i;
#pragma unroll
    for (int k = 0; k < INPUTS; k++) at[k] = walk.arrays[k];
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
      if (axis >= walk.rank) break;
      const u32 outer = axis + 1 < walk.rank ? rest / walk.sizes[axis] : 0;
      const u32 place = rest - outer * walk.sizes[axis];
      rest = outer;
#pragma unroll
      for (int k = 0; k < INPUTS; k++) at[k] += place * walk.strides[k * AXES + axis];
    }
    FORMULA
  }
}
