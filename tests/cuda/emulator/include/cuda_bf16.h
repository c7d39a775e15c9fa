// The little of CUDA's bfloat16 type that CuPy's is built on: the upper half of a float.
#pragma once

struct __nv_bfloat16 {
  unsigned short upper;
  __nv_bfloat16() = default;
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  __nv_bfloat16(T number) {
    unsigned bits = emulator::bits<unsigned>(float(number));
    upper = number == number ? (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 : 0x7FFF;
  }
  operator float() const { return emulator::bits<float>(unsigned(upper) << 16); }
  void operator+=(float other) { *this = *this + other; }
  void operator-=(float other) { *this = *this - other; }
  void operator*=(float other) { *this = *this * other; }
  void operator/=(float other) { *this = *this / other; }
};

__device__ unsigned short __bfloat16_as_ushort(__nv_bfloat16 x) { return x.upper; }
__device__ __nv_bfloat16 __ushort_as_bfloat16(unsigned short x) {
  return emulator::bits<__nv_bfloat16>(x);
}
__device__ bool __hisnan(__nv_bfloat16 x) { return (x.upper & 0x7FFF) > 0x7F80; }
__device__ bool __hisinf(__nv_bfloat16 x) { return (x.upper & 0x7FFF) == 0x7F80; }
