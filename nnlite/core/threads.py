"""How many threads the CPU kernels use. The kernels load on first use, to keep importing quick."""


def get_num_threads() -> int:
    """The number of threads. By default, the performance cores that this process may use."""
    from nnlite_kernels import cpu

    return cpu.get_num_threads()


def set_num_threads(count: int, /) -> None:
    """Use this many threads from now on. Results repeat bit for bit at a given count."""
    from nnlite_kernels import cpu

    cpu.set_num_threads(count)
