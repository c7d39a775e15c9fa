// The words of the flag that flag.py describes. All are 0 while nothing is wrong.
#include "common.cuh"

enum { BAD_INDEX_SITE, BAD_INDEX, BAD_INDEX_LOW, BAD_INDEX_HIGH, NON_FINITE };

INLINE bool is_set(const u64* flag) { return flag[BAD_INDEX_SITE] || flag[NON_FINITE]; }
