"""The tensor, the tape, and what both rest on: devices, dtypes, seeds and the kernel seam."""
