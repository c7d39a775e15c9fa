"""What to say when a program asks for a part of PyTorch that nnlite does not have."""

import re

#: What stays out by design, and the names that belong to it.
_LEFT_OUT = {
    "complex numbers": r"complex\d*|c(float|double|half)|polar|imag|angle|view_as_(complex|real)",
    "FFT": r"i?r?fft\w*|i?stft",
    "quantisation": r"ao|(de)?quantiz\w+|qu?int\d\w*|qat|fake_quantize\w+",
    "TorchScript": r"jit|_jit\w+|Script\w+",
}


def message(path: str) -> str:
    """`path` is the whole dotted name, as the program wrote it."""
    for subject, names in _LEFT_OUT.items():
        if any(re.fullmatch(names, part) for part in path.split(".")):
            return f"nnlite does not have {path.removeprefix('nnlite.')}: it leaves out {subject}"
    return f"nnlite does not have {path.removeprefix('nnlite.')}"
