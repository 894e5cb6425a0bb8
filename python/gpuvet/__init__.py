"""Tell gpuvet of a training job's steps and checkpoints.

Both functions return at once, raise nothing, and do nothing outside a Slurm job or a pod. Call them
from any rank, thread or signal handler, as often as you like.
"""

from . import _marker, _values

__all__ = ["mark_checkpoint", "mark_step"]


def mark_step(number: int, loss: object = None) -> None:
    """Say that training has reached this step.

    `loss` is a number, or a NumPy or PyTorch scalar on the CPU. Any other is left out. That goes
    for a tensor on a GPU too, since to read it is to wait for the GPU: pass `loss.item()` on the
    steps where you log it anyway.
    """
    marker = _marker.of_this_process()
    if marker is None:
        return
    step = _values.step_number(number)
    if step is not None:
        marker.step(step, _values.finite(loss))


def mark_checkpoint() -> None:
    """Say that the work so far is safe. Call it once the checkpoint is whole on the disk."""
    marker = _marker.of_this_process()
    if marker is not None:
        marker.checkpoint()
