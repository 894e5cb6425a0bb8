#!/bin/bash
# Lays out gpuvet's files for a container image: all that the agent runs, and nothing of Slurm's.
# usage: image.sh BUILT DIRECTORY
set -euo pipefail
built=$1 prefix=$2/usr/local
source=$(dirname "$0")/..
umask 022

install -D -t "$prefix/bin" "$built/gpuvet"
install -D -t "$prefix/libexec/gpuvet" "$built"/gpuvet-{agent,load,newest,nvml,ras,sampler}
for tool in nvidia-smi nvidia-bug-report.sh; do
    install "$source/packaging/driver-tool.sh" "$prefix/bin/$tool"
done
install -D -m 644 -t "$prefix/share/doc/gpuvet" "$source"/LICENSE-*
