// Shadows CuPy's header, which is slow to build. nnlite has no complex numbers, so the type is
// left incomplete: a kernel that really uses it fails to build.
#pragma once

namespace thrust {
template <class T>
struct complex;
}
using thrust::complex;
