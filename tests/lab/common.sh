#!/bin/bash
# What the scripts of the Slurm lab and of the Kubernetes lab share.

wait_for() {
    local deadline=$((SECONDS + ${patience:-60}))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" >&2; exit 1; }
        sleep 0.05
    done
}

not() { ! "$@"; }

make_devices() {
    mount -t tmpfs -o mode=755 dev "$1"
    mknod -m 666 "$1/null" c 1 3
    mknod -m 666 "$1/zero" c 1 5
    mknod -m 666 "$1/full" c 1 7
    mknod -m 666 "$1/random" c 1 8
    mknod -m 666 "$1/urandom" c 1 9
    mknod -m 666 "$1/tty" c 5 0
    mkdir -m 1777 "$1/shm" "$1/pts"
    mount -t devpts -o newinstance,ptmxmode=666 devpts "$1/pts"
    ln -s pts/ptmx "$1/ptmx"
    ln -s /proc/self/fd "$1/fd"
    ln -s fd/0 "$1/stdin"
    ln -s fd/1 "$1/stdout"
    ln -s fd/2 "$1/stderr"
}

# Makes ROOT a read-only system with its own /etc, /run, /tmp and /var, in which LAB is /lab.
mount_root() {
    local root=$1 lab=$2 directory
    mount --bind "$root" "$root"
    mount -o remount,bind,ro "$root"
    cp -r --no-clobber "$root/etc" "$lab"
    for directory in run tmp var; do
        mount -t tmpfs -o mode=1777 "$directory" "$root/$directory"
    done
    make_devices "$root/dev"
    mount -t proc proc "$root/proc"
    mount --bind "$lab" "$root/lab"
    mount --bind "$lab/etc" "$root/etc"
}

# Not chroot, which a job would leave as Slurm moves it into a mount namespace of its own.
enter_root() {
    cd "$1" || exit
    pivot_root . mnt
    cd /
    hash -r
    umount --lazy /mnt
}
