"""One build of a CuPy kernel for arrays of any rank and strides.

CuPy compiles each kernel again for every number of axes and every mix of contiguous operands, and
g++ would spend most of the tests' time on that. So a kernel that treats its axes alike is built for
the general case, and scheduler.cpp puts axes of size 1 in front of those that it is launched with.
"""

import re

#: scheduler.cpp has the same number.
RANK = 6

_PARAMETERS = re.compile(r"(?<=__global__ void )(\w+\()(.*)\)")
_PARAMETER = re.compile(r"(?:[^,<]|<[^>]*>)+")
_ARRAY = re.compile(r"CArray<([\w ]+), (\d+), \d, \d, 0>")
_INDEXER = re.compile(r"CIndexer<(\d+), \d>")
_TELLS_AXES_APART = re.compile(r"ndim|\.shape\(|\.strides\(|get\(\)[^\]]")


def generalized(source):
    """The source to build, and two bytes a parameter: its words before the axes, and its rank."""
    found = _PARAMETERS.findall(source)
    if len(found) != 1 or "CIndexer<" not in found[0][1] or _TELLS_AXES_APART.search(source):
        return source, b""
    parameters, padding = [], []
    for text in _PARAMETER.findall(found[0][1]):
        if (array := _ARRAY.search(text)) and "_raw_" in text:
            text = text.replace(array[0], f"CArray<{array[1]}, {RANK}>")
            padding += 2, int(array[2])
        elif indexer := _INDEXER.search(text):
            text = text.replace(indexer[0], f"CIndexer<{RANK}>")
            padding += 1, int(indexer[1])
        else:
            padding += 0, 0
        parameters.append(text)
    if max(padding) > RANK:
        return source, b""
    return source.replace(found[0][1], ",".join(parameters)), bytes(padding)
