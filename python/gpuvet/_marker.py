"""Decides which marks are sent, and when.

Nothing here waits for a lock, because a signal handler may mark while its own thread is marking.
That also rules out `threading.Thread`, whose `start` takes locks.
"""

import _thread
import atexit
import math
import os
import time
from typing import Dict, Optional

from . import _wire
from ._wire import Mark

#: All of a node's jobs share one short queue, and gpuvet keeps only 64 of a job's steps.
BETWEEN_STEPS_S = 1.0
BETWEEN_CHECKPOINTS_S = 0.2
#: A watcher that has died is back at the node's next health check.
RETRY_FOR_S = 600.0
#: The longest that a process waits at its end, for room for its last checkpoint.
AT_EXIT_S = 1.0


class _Latest:
    """The newest mark of one kind. It makes any older one needless."""

    def __init__(self, job: int, between_s: float) -> None:
        self._job = job
        self._between_s = between_s
        self._due = -math.inf
        self._sent: Optional[Mark] = None
        self.mark: Optional[Mark] = None

    def is_unsent(self) -> bool:
        return self.mark is not self._sent

    def send_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.send()

    def send(self, wait_s: float = 0.0) -> None:
        mark = self.mark
        if mark is None or mark is self._sent:
            return
        self._due = time.monotonic() + self._between_s
        if _wire.send(self._job, mark, wait_s):
            self._sent = mark


class Marker:
    """One process's marks. A step that finds no room is dropped, and a checkpoint is not."""

    def __init__(self, job: int) -> None:
        self._checkpoint = _Latest(job, BETWEEN_CHECKPOINTS_S)
        # Apart, so that the few steps that have a loss are not thinned out by the many without.
        self._step = _Latest(job, BETWEEN_STEPS_S)
        self._step_with_loss = _Latest(job, BETWEEN_STEPS_S)
        self._retrying = _thread.allocate_lock()

    def step(self, number: int, loss: Optional[float]) -> None:
        if loss is None:
            latest = self._step
        else:
            latest = self._step_with_loss
            # It must not follow this newer step at the exit.
            self._step.mark = None
        latest.mark = Mark(time.time(), number, loss)
        latest.send_if_due()

    def checkpoint(self) -> None:
        self._checkpoint.mark = Mark(time.time())
        self._checkpoint.send_if_due()
        self._start_retrying()

    def finish(self) -> None:
        """Sends what has been held back."""
        self._checkpoint.send(AT_EXIT_S)
        self._step_with_loss.send()
        self._step.send()

    def _should_retry(self) -> bool:
        mark = self._checkpoint.mark
        is_recent = mark is not None and time.time() - mark.at < RETRY_FOR_S
        return is_recent and self._checkpoint.is_unsent()

    def _start_retrying(self) -> None:
        """The job may not mark again for hours, so its next call cannot be waited for."""
        if not self._should_retry() or not self._retrying.acquire(False):
            return
        try:
            _thread.start_new_thread(self._retry, ())
        except RuntimeError:
            # No thread is to be had. The exit tries once more.
            self._retrying.release()

    def _retry(self) -> None:
        while self._should_retry():
            time.sleep(BETWEEN_CHECKPOINTS_S)
            self._checkpoint.send(BETWEEN_CHECKPOINTS_S)
        self._retrying.release()
        # A checkpoint that came just before the release has found the lock taken.
        self._start_retrying()


#: By pid, so that a forked child neither repeats its parent's marks nor counts on its thread.
_markers: Dict[int, Optional[Marker]] = {}


def of_this_process() -> Optional[Marker]:
    """None outside a job."""
    pid = os.getpid()
    if pid not in _markers:
        job = _wire.job_id()
        _markers.setdefault(pid, None if job is None else Marker(job))
    return _markers[pid]


@atexit.register
def _finish() -> None:
    marker = _markers.get(os.getpid())
    if marker is not None:
        marker.finish()
