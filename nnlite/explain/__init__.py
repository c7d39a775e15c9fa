"""See inside the engine. None of this costs anything in a step that does not use it."""

from nnlite.explain.diagnosis import Finding, diagnose
from nnlite.explain.drawing import Drawing, draw
from nnlite.explain.nan import trace_nan
from nnlite.explain.profiling import Profile, profile
from nnlite.explain.sizes import Summary, summary
from nnlite.explain.stepping import Step, backward_steps

__all__ = [
    "Drawing",
    "Finding",
    "Profile",
    "Step",
    "Summary",
    "backward_steps",
    "diagnose",
    "draw",
    "profile",
    "summary",
    "trace_nan",
]
