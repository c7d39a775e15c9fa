"""PyTorch's `SummaryWriter`, on tensorboardX."""

from __future__ import annotations

import functools
import os
import textwrap
import time
from collections.abc import Callable, Mapping
from typing import Any

from nnlite.core.files import PathLike
from nnlite.core.nested import map_nested
from nnlite.core.tensor import Tensor

try:
    import tensorboardX
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import hparams
except ImportError as error:
    raise ImportError("SummaryWriter needs tensorboardX: pip install tensorboardX") from error

__all__ = ["SummaryWriter"]


class _EventFile(tensorboardX.FileWriter):  # type: ignore[misc]
    """Writes each event at once. tensorboardX's own queues them where `flush` does not reach, and
    overwrites a file that was begun in the same second.
    """

    def __init__(self, folder: str, suffix: str) -> None:
        os.makedirs(folder, exist_ok=True)
        prefix = os.path.abspath(os.path.join(folder, "events"))
        self.event_writer = EventsWriter(prefix, f".{time.time_ns()}.{os.getpid()}{suffix}")
        self._folder = folder

    def get_logdir(self) -> str:
        return self._folder

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        event.wall_time = time.time() if walltime is None else walltime
        if step is not None:
            event.step = int(step)
        self.event_writer.write_event(event)
        self.event_writer.flush()


def _arrays(value: Any) -> Any:
    return map_nested(lambda x: x.detach().cpu().numpy() if isinstance(x, Tensor) else x, value)


def _taking_tensors(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def add(self: SummaryWriter, *args: Any, **kwargs: Any) -> None:
        method(self, *map(_arrays, args), **_arrays(kwargs))

    return add


_Base = tensorboardX.SummaryWriter


class SummaryWriter(_Base):  # type: ignore[misc,valid-type]
    """Writes TensorBoard events into `log_dir`, by default a new folder under `runs`.

    Each is in its file when the call returns, so `max_queue` and `flush_secs` change nothing.
    """

    def __init__(
        self,
        log_dir: PathLike | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        self._suffix, self._purge_step = filename_suffix, purge_step
        self._files: dict[str, _EventFile] = {}
        super().__init__(log_dir and os.fspath(log_dir), comment)
        self.log_dir: str = self.logdir

    def get_logdir(self) -> str:
        return self.log_dir

    def _get_file_writer(self, run: str = "") -> _EventFile:
        if run not in self._files:
            folder = os.path.join(self.logdir, run) if run else self.logdir
            file = self._files[run] = _EventFile(folder, self._suffix)
            if self._purge_step is not None:
                file.add_event(Event(session_log={"status": SessionLog.START}), self._purge_step)
        return self._files[run]

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
    ) -> None:
        """One point of a curve."""
        self._point("", tag, scalar_value, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """One point of each of several curves in one chart. Each curve is a run of its own."""
        for name, value in tag_scalar_dict.items():
            run = f"{main_tag}_{name}".replace("/", "_")
            self._point(run, main_tag, value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: None = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """A run's settings and results, as a row of TensorBoard's table of runs."""
        run = run_name or str(time.time())
        settings = {k: v.item() if isinstance(v, Tensor) else v for k, v in hparam_dict.items()}
        for summary in hparams(settings, dict(metric_dict)):
            self._get_file_writer(run).add_summary(summary, global_step)
        for name, value in metric_dict.items():
            self._point(run, name, value, global_step, None)

    def _point(self, run: str, tag: str, value: Any, step: int | None, time: float | None) -> None:
        number = float(value.item() if hasattr(value, "item") else value)
        event = Event(summary={"value": [{"tag": tag, "simple_value": number}]})
        self._get_file_writer(run).add_event(event, step, time)

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """The model's layers, as text. To draw its ops, see `nnlite.explain`."""
        self.add_text("graph", textwrap.indent(repr(model), "    "))

    add_audio = _taking_tensors(_Base.add_audio)
    add_embedding = _taking_tensors(_Base.add_embedding)
    add_histogram = _taking_tensors(_Base.add_histogram)
    add_histogram_raw = _taking_tensors(_Base.add_histogram_raw)
    add_image = _taking_tensors(_Base.add_image)
    add_image_with_boxes = _taking_tensors(_Base.add_image_with_boxes)
    add_images = _taking_tensors(_Base.add_images)
    add_mesh = _taking_tensors(_Base.add_mesh)
    add_pr_curve = _taking_tensors(_Base.add_pr_curve)
    add_pr_curve_raw = _taking_tensors(_Base.add_pr_curve_raw)
    add_video = _taking_tensors(_Base.add_video)

    def flush(self) -> None:
        """Nothing is ever waiting."""

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()
