// An optimizer's step over all its parameters: one launch, and one pass over memory. RULE names
// the optimizer. An entry of the table holds a parameter, its gradient, and up to three arrays of
// state. Those that the options leave out are null.
#include "flag.cuh"
#include "tables.cuh"

constexpr int PARAM = 0, GRAD = 1, ARRAYS = 5;

// `sign` is -1 to maximize.
struct Descent {
  float sign, decay;
  INLINE float operator()(float param, float grad) const {
    return decay == 0 ? sign * grad : sign * grad + decay * param;
  }
};

// Keeps a running average. 1 - keep comes from the host, where it has all its digits.
struct Average {
  float keep, rest;
  INLINE float operator()(float& average, float value) const {
    return average = keep * average + rest * value;
  }
};

struct Sgd {
  Descent descent;
  Average momentum;
  float lr;
  bool first, nesterov;
  INLINE void operator()(float& param, float grad, float& buffer, float&, float&) const {
    float direction = grad = descent(param, grad);
    if (momentum.keep != 0) {
      buffer = first ? grad : momentum(buffer, grad);
      direction = nesterov ? grad + momentum.keep * buffer : buffer;
    }
    param -= lr * direction;
  }
};

// `lr` has the first moment's correction in it, and `shrink` is AdamW's decay.
struct Adam {
  Descent descent;
  Average first, second;
  float lr, eps, correction, shrink;
  bool amsgrad;
  INLINE void operator()(float& param, float grad, float& m, float& v, float& peak) const {
    grad = descent(param, grad);
    first(m, grad);
    peak = larger(peak, second(v, grad * grad));
    param = param * shrink - lr * m / (sqrtf(amsgrad ? peak : v) / correction + eps);
  }
};

struct Rmsprop {
  Descent descent;
  Average average;
  float lr, eps, momentum;
  bool centered, eps_inside_root;
  INLINE void operator()(float& param, float grad, float& v, float& buffer, float& mean) const {
    grad = descent(param, grad);
    average(v, grad * grad);
    average(mean, grad);
    const float spread = centered ? v - mean * mean : v;
    const float direction = grad / (eps_inside_root ? sqrtf(spread + eps) : sqrtf(spread) + eps);
    buffer = momentum * buffer + direction;
    param -= lr * buffer;
  }
};

struct Adagrad {
  Descent descent;
  float lr, eps;
  INLINE void operator()(float& param, float grad, float& sum, float&, float&) const {
    grad = descent(param, grad);
    sum += grad * grad;
    param -= lr * grad / (sqrtf(sum) + eps);
  }
};

struct Adadelta {
  Descent descent;
  Average average;
  float lr, eps;
  INLINE void operator()(float& param, float grad, float& v, float& u, float&) const {
    grad = descent(param, grad);
    const float delta = grad * sqrtf(u + eps) / sqrtf(average(v, grad * grad) + eps);
    average(u, delta * delta);
    param -= lr * delta;
  }
};

// Steps N neighbouring elements. State that is absent reads as 0, and is not written.
template <int N>
INLINE void step(const RULE& rule, float* const (&arrays)[ARRAYS], i64 at) {
  typedef Vector<float, N> Values;
  Values v[ARRAYS] = {};
#pragma unroll
  for (int k = 0; k < ARRAYS; k++) {
    if (arrays[k]) v[k] = *reinterpret_cast<const Values*>(arrays[k] + at);
  }
#pragma unroll
  for (int i = 0; i < N; i++) rule(v[PARAM][i], v[GRAD][i], v[2][i], v[3][i], v[4][i]);
#pragma unroll
  for (int k = 0; k < ARRAYS; k++) {
    if (arrays[k] && k != GRAD) *reinterpret_cast<Values*>(arrays[k] + at) = v[k];
  }
}

KERNEL update(const Table table, const RULE rule, const u64* __restrict__ flag) {
  if (is_set(flag)) return;
  const Chunk chunk = find_chunk(table);
  const Entry entry = table.entries[chunk.entry];
  u64 addresses = 0;
#pragma unroll
  for (int k = 0; k < ARRAYS; k++) addresses |= reinterpret_cast<u64>(entry.arrays[k]);
  // A view may start anywhere, and then it is stepped one float at a time.
  const int packs = addresses % sizeof(Vector<float, 4>) ? 0 : chunk.size / 4;
  for (i64 i : block_x(packs)) step<4>(rule, entry.arrays, chunk.start + 4 * i);
  for (i64 i : block_x(chunk.size - 4 * packs)) {
    step<1>(rule, entry.arrays, chunk.start + 4 * packs + i);
  }
}
