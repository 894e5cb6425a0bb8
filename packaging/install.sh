#!/bin/bash
# Installs what `make` has built. Each file takes its place in one step, so that Slurm never loads
# half of one.
# usage: install.sh BUILT PREFIX [DESTDIR]
#   EMULATOR   what runs the programs, if they are for another architecture
set -euo pipefail
built=$1 prefix=$2 destination=${3-}
source=$(dirname "$0")/..
[ -e "$built/libgpuvet_spank.so" ] || { echo "Run make first, as a user who has cargo." >&2; exit 1; }
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022

install -D -t "$stage/libexec/gpuvet" "$built"/gpuvet-{agent,load,newest,nvml,ras,sampler,slurm,step,watcher}
install -D -t "$stage/sbin" "$built"/gpuvet-{healthcheck,prolog,epilog}
install -D -t "$stage/bin" "$built/gpuvet"
install -D -m 644 "$built/libgpuvet_spank.so" "$stage/lib/slurm/gpuvet.so"
${EMULATOR-} "$built/gpuvet" manual "$stage/share"
mkdir -p "$stage/share/doc/gpuvet" "$stage/lib/systemd/system"
cp -r "$source"/{{README,CHANGELOG,CONTRIBUTING,SECURITY}.md,LICENSE-*,conf,docs} \
    "$stage/share/doc/gpuvet"
install -D -m 644 -t "$stage/share/doc/gpuvet/model/data" "$source"/model/data/*
install -D -m 644 -t "$stage/share/gpuvet/python" "$source/python/pyproject.toml"
install -D -m 644 -t "$stage/share/gpuvet/python/gpuvet" "$source"/python/gpuvet/{*.py,py.typed}
for file in "$stage"/share/doc/gpuvet/conf/*.{conf,service}; do
    text=$(<"$file")
    text=${text//, with your PREFIX in place of \/usr\/local/}
    printf '%s\n' "${text//\/usr\/local/"$prefix"}" >"$file"
done
cp "$stage"/share/doc/gpuvet/conf/*.service "$stage/lib/systemd/system"

# A page that this version of the manual lacks must not stay behind.
rm -rf "$destination$prefix/share/doc/gpuvet/docs"

# Each program goes in before those that start it. The watcher needs `gpuvet` as soon as it starts.
in_order() {
    find libexec bin -type f ! -name gpuvet-watcher
    find libexec/gpuvet/gpuvet-watcher sbin lib share -type f
}
(cd "$stage" && in_order) | while read -r file; do
    target=$destination$prefix/$file
    mode=644
    if [[ -x $stage/$file && $file != share/* ]]; then
        mode=755
    fi
    install -D -m "$mode" "$stage/$file" "$target.new"
    mv -f "$target.new" "$target"
done
