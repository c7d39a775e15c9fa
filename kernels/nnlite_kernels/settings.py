"""The switches that every back end obeys."""

import os

#: False leaves every op to its definition.
enabled = os.environ.get("NNLITE_KERNELS", "1") != "0"

#: True makes kernels accept work that is too small to pay for them, so that tests reach them.
forced = False

#: An array with fewer elements than this is left to NumPy. Parameters may have twice as many.
SMALL = 2048

#: An op that NumPy does in one quick pass is left to it below this many, where threads pay.
LARGE = 16_384
