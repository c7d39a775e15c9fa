// What every kernel is written in: loops that stride over the grid, and packs of floats.

typedef long long i64;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;

inline constexpr int WARP = 32, THREADS = 256;
inline constexpr u32 WHOLE_WARP = 0xffffffffu;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define INF __int_as_float(0x7f800000)

// first, first + step, ... below limit. It counts in 64 bits, so offsets made from it do too.
struct Range {
  i64 first, limit, step;
  INLINE Range begin() const { return *this; }
  INLINE Range end() const { return *this; }
  INLINE bool operator!=(const Range&) const { return first < limit; }
  INLINE void operator++() { first += step; }
  INLINE i64 operator*() const { return first; }
};

INLINE i64 thread_x() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE i64 thread_y() { return i64(blockIdx.y) * blockDim.y + threadIdx.y; }

// This thread's share of `count` items, shared out over the grid or only over its own block.
INLINE Range grid_x(i64 count) { return {thread_x(), count, i64(gridDim.x) * blockDim.x}; }
INLINE Range grid_y(i64 count) { return {thread_y(), count, i64(gridDim.y) * blockDim.y}; }
INLINE Range block_x(i64 count) { return {threadIdx.x, count, blockDim.x}; }

// Values that move in one instruction. Four floats a thread is what fills the memory bus.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
  T lane[N];
  INLINE T& operator[](int i) { return lane[i]; }
  INLINE T operator[](int i) const { return lane[i]; }
};

// The launcher sets WIDTH: to 4 where rows divide by it, and otherwise to 1.
typedef Vector<float, WIDTH> Pack;
typedef Vector<u16, WIDTH> ShortPack;

// f, applied lane by lane.
template <class F, class... Packs>
INLINE Pack map(F f, Packs... packs) {
  Pack result;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) result[i] = f(packs[i]...);
  return result;
}

INLINE Pack filled(float value) { return map([=] { return value; }); }
INLINE Pack operator+(Pack a, Pack b) { return map([](float x, float y) { return x + y; }, a, b); }
INLINE Pack operator-(Pack a, Pack b) { return map([](float x, float y) { return x - y; }, a, b); }
INLINE Pack operator*(Pack a, Pack b) { return map([](float x, float y) { return x * y; }, a, b); }
INLINE Pack operator-(Pack a, float b) { return a - filled(b); }
INLINE Pack operator*(Pack a, float b) { return a * filled(b); }
INLINE void operator+=(Pack& a, Pack b) { a = a + b; }

INLINE float finite_or_zero(float x) { return fabsf(x) < INF ? x : 0; }
INLINE Pack finite_or_zero(Pack a) { return map([](float x) { return finite_or_zero(x); }, a); }

// Kahan's sum of floats or packs, whose error does not grow with its length.
template <class T>
struct Sum {
  T total{}, carry{};
  INLINE void operator+=(T term) {
    const T owed = term + carry, next = total + owed;
    carry = finite_or_zero(owed - (next - total));
    total = next;
  }
};

INLINE float sum_of_lanes(Pack pack) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) sum += pack[i];
  return sum;
}

// An element of an array that may be absent, such as a bias.
INLINE Pack or_else(const Pack* array, i64 i, float absent) {
  if (array) return array[i];
  return filled(absent);
}

// Unlike fmaxf, this keeps a NaN.
INLINE float larger(float a, float b) { return a > b || a != a ? a : b; }
INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
