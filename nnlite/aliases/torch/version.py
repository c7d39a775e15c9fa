"""What PyTorch says of its build. nnlite is built with no GPU toolkit."""

from nnlite import __version__ as _ours

__version__ = __import__(__package__).__version__
git_version = f"nnlite {_ours}"
cuda = hip = xpu = None
debug = False
