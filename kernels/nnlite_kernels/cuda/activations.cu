// Activations: one pass over memory each way. RULE names the function. Its gradient is found from
// the input again, because arithmetic costs less here than saving and reading another array.
#include "common.cuh"

struct Relu {
  INLINE float value(float x) const { return x <= 0 ? 0 : x; }
  INLINE float gradient(float x, float g) const { return x <= 0 ? 0 : g; }
};

struct LeakyRelu {
  float slope;
  INLINE float value(float x) const { return x > 0 ? x : slope * x; }
  INLINE float gradient(float x, float g) const { return x > 0 ? g : slope * g; }
};

struct Elu {
  float alpha;
  INLINE float value(float x) const { return x > 0 ? x : alpha * expm1f(x); }
  INLINE float gradient(float x, float g) const { return x > 0 ? g : g * alpha * expf(x); }
};

struct Tanh {
  INLINE float value(float x) const { return tanhf(x); }
  INLINE float gradient(float x, float g) const { return g * (1 - tanhf(x) * tanhf(x)); }
};

struct Sigmoid {
  INLINE float value(float x) const { return sigmoid(x); }
  INLINE float gradient(float x, float g) const { return g * sigmoid(x) * sigmoid(-x); }
};

struct Silu {
  INLINE float value(float x) const { return x * sigmoid(x); }
  INLINE float gradient(float x, float g) const { return g * sigmoid(x) * (1 + x * sigmoid(-x)); }
};

struct Softplus {
  float beta, threshold;
  INLINE bool is_linear(float x) const { return beta * x > threshold; }
  INLINE float value(float x) const { return is_linear(x) ? x : log1pf(expf(beta * x)) / beta; }
  INLINE float gradient(float x, float g) const { return is_linear(x) ? g : g * sigmoid(beta * x); }
};

constexpr float SQRT_HALF = 0.70710678f, SQRT_2_OVER_PI = 0.79788456f, CUBIC = 0.044715f;

struct Gelu {
  INLINE float share(float x) const { return 0.5f * erfcf(-SQRT_HALF * x); }
  INLINE float value(float x) const { return x * share(x); }
  INLINE float gradient(float x, float g) const {
    return g * (share(x) + x * 0.5f * SQRT_2_OVER_PI * expf(-0.5f * x * x));
  }
};

// (1 + tanh u) / 2 is sigmoid(2u), which keeps its digits far below 0.
struct TanhGelu {
  INLINE float logit(float x) const { return 2 * SQRT_2_OVER_PI * (x + CUBIC * x * x * x); }
  INLINE float value(float x) const { return x * sigmoid(logit(x)); }
  INLINE float gradient(float x, float g) const {
    const float slope = 2 * SQRT_2_OVER_PI * (1 + 3 * CUBIC * x * x);
    return g * sigmoid(logit(x)) * (1 + x * sigmoid(-logit(x)) * slope);
  }
};

KERNEL forward(RULE rule, const Pack* __restrict__ x, Pack* __restrict__ y, i64 count) {
  for (i64 i : grid_x(count)) y[i] = map([&](float x) { return rule.value(x); }, x[i]);
}

KERNEL backward(RULE rule, const Pack* __restrict__ x, const Pack* __restrict__ dy,
                Pack* __restrict__ dx, i64 count) {
  for (i64 i : grid_x(count)) {
    dx[i] = map([&](float x, float g) { return rule.gradient(x, g); }, x[i], dy[i]);
  }
}
