#!/bin/bash
# Unpacks Slurm, munge, MariaDB and Prometheus from a Debian release into a directory. Nothing is installed, and no service starts.
# usage: make-root.sh bookworm|trixie|forky DIRECTORY     (as root)
set -euo pipefail
suite=$1
root=$(realpath --canonicalize-missing "$2")
packages=(slurmd slurmctld slurmdbd slurm-client libslurm-dev munge mariadb-server socat fio libfaketime
    curl python3 prometheus prometheus-node-exporter
    base-files bash coreutils dash diffutils findutils grep hostname iproute2 mawk mount procps sed util-linux ncurses-base)
[ "$suite" = bookworm ] || packages+=(promtool)
"$(dirname "$0")/unpack.sh" "$suite" "$root" "${packages[@]}"

# What the packages' own scripts would have done.
for daemon in slurmd slurmctld slurmstepd; do
    ln -sf "$daemon-wlm" "$root/usr/sbin/$daemon"
done
ln -sf mawk "$root/usr/bin/awk"
cat >"$root/etc/passwd" <<END
root:x:0:0::/root:/bin/bash
slurm:x:900:900::/tmp:/bin/false
alice:x:1000:1000::/lab/work:/bin/bash
END
printf '%s\n' root:x:0: slurm:x:900: alice:x:1000: >"$root/etc/group"
mkdir -p "$root"/{lab,opt/gpuvet,opt/slurm,usr/local,mnt/jail,etc/slurm,etc/gpuvet}

# Programs built on this machine need a C library at least as new as its own.
multiarch=$(gcc -print-multiarch)
ours=$(getconf GNU_LIBC_VERSION)
theirs=$(chroot "$root" "/lib/$multiarch/libc.so.6" | sed -n '1s/.* version \([0-9.]*\)\.$/glibc \1/p')
if ! printf '%s\n' "$ours" "$theirs" | sort --version-sort --check=quiet; then
    dpkg-query --listfiles libc6 libgcc-s1 | grep -E "/$multiarch/[^/]+\.so[.0-9]*$" | while read -r library; do
        cp --remove-destination "$library" "$root/lib/$multiarch/"
    done
fi

# Each node mounts its own simulated hardware here.
ln -s /run/hardware/lib{nvidia-ml.so.1,cuda.so.1,cublas.so.12} "$root/usr/lib/$multiarch/"

# An empty database, which each lab copies.
unshare --mount --net chroot "$root" mariadb-install-db --no-defaults --user=root --datadir=/opt/empty-database \
    --force --skip-test-db --skip-name-resolve --innodb-log-file-size=4M --auth-root-authentication-method=normal >"$root/install-db.log" 2>&1 ||
    { cat "$root/install-db.log" >&2; exit 1; }

# So that whoever ran sudo can delete it again.
chown -hR "${SUDO_UID:-0}" "$root"
touch "$root/ready"
