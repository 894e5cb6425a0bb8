#!/bin/bash
# Stands in for `nvidia-smi --gpu-reset -i UUID` on a node of the lab. Like the real one, it fails while NVML is open.
set -euo pipefail
[ "$1 $2" = "--gpu-reset -i" ] || { echo "The lab's nvidia-smi only resets GPUs."; exit 2; }
echo began >>/lab/work/resetting
while [ -e /lab/work/resets-wait ]; do sleep 0.1; done
sleep 0.5
if pgrep --full 'gpuvet-(nvml probe|sampler)' >/dev/null || [ -e /lab/work/resets-fail ]; then
    echo "GPU $3 is currently in use by another process."
    exit 255
fi
# A simulated GPU's UUID ends in its index.
/lab/bin/inject "$(hostname)" reset --gpu "${3: -1}"
echo "$(hostname) ${3: -1}" >>/lab/work/resets
