"""The tensor, the tape, and what both rest on: devices, dtypes, seeds, files, the kernel seam."""
