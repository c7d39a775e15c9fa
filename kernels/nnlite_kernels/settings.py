"""The switches that every back end obeys."""

import os
import threading

#: False leaves every op to its definition. Kernels that find they cannot run make it so.
enabled = os.environ.get("NNLITE_KERNELS", "1") != "0"

#: Whether the CPU's kernels have found that out yet. They wait for work that is large enough.
tried = False

#: True makes kernels accept work that is too small to pay for them, so that tests reach them.
forced = False

#: True makes a GPU convolve by `cuda/implicit.cu`, and not by cuBLAS on unfolded windows.
implicit_convolution = os.environ.get("NNLITE_IMPLICIT_CONVOLUTION") == "1"

#: An array with fewer elements than this is left to NumPy. Parameters may have twice as many.
SMALL = 2048

#: An op that NumPy does in one quick pass is left to it below this many, where threads pay.
LARGE = 16_384


class _Factors(threading.local):
    #: "bfloat16" or "float16" while this thread runs a product or a convolution whose float32
    #: operands, the gradient too, were widened from that dtype and so have only its digits.
    dtype = ""


factors = _Factors()
