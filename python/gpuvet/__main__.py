"""`python -m gpuvet` says whether marks from here reach gpuvet, since they fail in silence."""

import socket
import sys

from . import _wire

_COULD_NOT_RUN = 3


def main() -> int:
    """Sends nothing. Returns the exit status."""
    job = _wire.job_id()
    if job is None:
        print("gpuvet: SLURM_JOB_ID names no job, so marks do nothing", file=sys.stderr)
        return _COULD_NOT_RUN
    whose, advice = f"job {job}", "In a container, mount /run/gpuvet.jobs"
    if job == _wire.THIS_POD:
        whose, advice = "this pod", "Mount an emptyDir named gpuvet-marks at /run/gpuvet.jobs"
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            _wire.connect(sender)
            # A pod's socket has the name that the agent has for it, which means nothing in here.
            place = "its node's agent" if job == _wire.THIS_POD else sender.getpeername()
            print(f"gpuvet: marks of {whose} go to {place}")
    except OSError as error:
        print(f"gpuvet: marks of {whose} reach no watcher: {error}. {advice}", file=sys.stderr)
        return _COULD_NOT_RUN
    return 0


if __name__ == "__main__":
    sys.exit(main())
