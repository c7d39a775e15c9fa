// The little of CUDA's half-precision type that CuPy's float16 is built on.
#pragma once

struct __half_raw {
  unsigned short x;
};

struct half {
  _Float16 value;
  half() = default;
  half(__half_raw raw) : value(emulator::bits<_Float16>(raw)) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  half(T number) : value(number) {}
  operator float() const { return value; }
  operator __half_raw() const { return emulator::bits<__half_raw>(value); }
};

__device__ unsigned short __half_as_ushort(half x) { return emulator::bits<unsigned short>(x); }
__device__ half __ushort_as_half(unsigned short x) { return __half_raw{x}; }
