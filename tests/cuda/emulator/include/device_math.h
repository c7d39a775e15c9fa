// CUDA's math library, on libm. C++'s own <cmath> would double the time that a small kernel takes
// to build.
#pragma once

namespace emulator {

// What a function of these arguments computes in: float only if all are floats.
template <class T> struct Real { typedef double type; };
template <> struct Real<float> { typedef float type; };

template <class A, class B>
using Number = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>,
                                std::common_type_t<A, B>>;

template <class A, class B = A>
using Float = decltype(typename Real<A>::type() + typename Real<B>::type() + Number<A, B>());

}  // namespace emulator

#ifdef STANDARD_MATH
#include <math.h>
#else
#define NAN __builtin_nanf("")
#define INFINITY __builtin_inff()
#define nan __builtin_nan
#define UNARY(name) \
  extern "C" float name##f(float) noexcept; \
  extern "C" double name(double) noexcept; \
  inline float name(float x) { return name##f(x); } \
  template <class T> emulator::Float<T> name(T x) { return name(emulator::Float<T>(x)); }
#define BINARY(name) \
  extern "C" float name##f(float, float) noexcept; \
  extern "C" double name(double, double) noexcept; \
  inline float name(float x, float y) { return name##f(x, y); } \
  template <class A, class B, class T = emulator::Float<A, B>> T name(A x, B y) { return name(T(x), T(y)); }
#define TEST(name) \
  inline bool name(float x) { return __builtin_##name(x); } \
  inline bool name(double x) { return __builtin_##name(x); } \
  template <class T, class = emulator::Float<T>> bool name(T x) { return name(double(x)); }

UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(round)
UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma) UNARY(nearbyint)
BINARY(pow) BINARY(fmod) BINARY(fmax) BINARY(fmin) BINARY(atan2) BINARY(hypot) BINARY(copysign)
BINARY(nextafter) BINARY(remainder)
TEST(isnan) TEST(isinf) TEST(isfinite) TEST(signbit)
#undef UNARY
#undef BINARY
#undef TEST

inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float ldexp(float x, int power) { return __builtin_ldexpf(x, power); }
inline double ldexp(double x, int power) { return __builtin_ldexp(x, power); }
inline float frexp(float x, int* power) { return __builtin_frexpf(x, power); }
inline double frexp(double x, int* power) { return __builtin_frexp(x, power); }
inline float modf(float x, float* whole) { return __builtin_modff(x, whole); }
inline double modf(double x, double* whole) { return __builtin_modf(x, whole); }
inline float abs(float x) { return fabs(x); }
inline double abs(double x) { return fabs(x); }
template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
auto abs(T x) { return x < 0 ? -x : +x; }
#endif

// As in CUDA, a NaN loses to a number.
template <class A, class B>
emulator::Number<A, B> max(A a, B b) { return a > b || b != b ? a : b; }
template <class A, class B>
emulator::Number<A, B> min(A a, B b) { return a < b || b != b ? a : b; }

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fmul_rn(float x, float y) { return x * y; }
