// What kernels need from the scheduler.
#pragma once

struct dim3 {
  unsigned x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// Waits for the whole block. `site` tells one barrier of the source from another.
void barrier(int site);

// Waits for the lanes in `mask`, and returns what each lane of the warp has offered.
const unsigned long long* exchange(unsigned mask, unsigned long long offer, int site);

int lane();

}  // namespace emulator
