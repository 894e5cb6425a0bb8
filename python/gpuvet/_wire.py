"""The datagrams and their socket, as docs/reference/formats.md#marks gives them."""

import json
import os
import socket
import time
from typing import NamedTuple, Optional

SOCKET = "/run/gpuvet.jobs/socket"
#: All that gpuvet 0.1 has. It ignores `at`, and so would take a late checkpoint for a newer one.
OLD_SOCKET = "/run/gpuvet.sock"
_OLD_SOCKET_TAKES_S = 5.0
#: A pod has no number. Its socket is its own, and says whose a mark is.
THIS_POD = 0


class Mark(NamedTuple):
    """A step, or with no number a checkpoint."""

    #: Seconds since 1970.
    at: float
    number: Optional[int] = None
    loss: Optional[float] = None


def job_id() -> Optional[int]:
    """The job that this process is in, if any."""
    if "SLURM_JOB_ID" not in os.environ and "KUBERNETES_SERVICE_HOST" in os.environ:
        return THIS_POD
    try:
        job = int(os.environ.get("SLURM_JOB_ID", ""))
    except ValueError:
        return None
    return job if 0 < job < 2**32 else None


def encode(job: int, mark: Mark) -> bytes:
    """The datagram for a mark."""
    step = {"step": {"number": mark.number, "loss": mark.loss}}
    ask = "checkpoint" if mark.number is None else step
    return json.dumps({"job": job, "ask": ask, "at": int(mark.at * 1000)}).encode()


def connect(sender: socket.socket, age_s: float = 0.0) -> None:
    """Connects to the node's watcher for a mark of this age, or raises OSError. It never waits."""
    given = os.environ.get("GPUVET_SOCKET")
    try:
        sender.connect(given or SOCKET)
    except OSError:
        if given or age_s > _OLD_SOCKET_TAKES_S:
            raise
        sender.connect(OLD_SOCKET)


def send(job: int, mark: Mark, wait_s: float = 0.0) -> bool:
    """Returns whether the watcher's queue took the mark. It waits only for room in that queue."""
    try:
        # A socket that was kept would not outlast a new watcher, or code that closes all files.
        # With no address it gets no answer, and so needs no network in common with the watcher.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(wait_s)
            connect(sender, time.time() - mark.at)
            sender.send(encode(job, mark))
    except OSError:
        return False
    return True
