"""A kind of GPU that nnlite does not drive: Apple's, or as `nnlite.xpu`, Intel's."""

__all__ = [
    "device_count",
    "empty_cache",
    "is_available",
    "is_built",
    "manual_seed",
    "manual_seed_all",
]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    pass


def empty_cache() -> None:
    pass


is_built, manual_seed_all = is_available, manual_seed
