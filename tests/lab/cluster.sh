#!/bin/bash
# The lab's processes. `init` must be PID 1 of new namespaces; the other commands run inside them.
#
#   init ROOT LAB           run the cluster that LAB describes, until standard input closes
#   start|stop DAEMON       slurmctld, slurmdbd or mariadbd
#   crash DAEMON            kill it outright
#   restart                 slurmctld, and then slurmd on every node
#   reboot|halt|boot NODE   halt is a power cut
#   registered NODE         wait until slurmctld has heard from its present slurmd
#   on NODE COMMAND...
set -euo pipefail
export PATH=/lab/bin:/opt/gpuvet/bin:/opt/slurm/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# shellcheck source=tests/lab/common.sh
. "${0%/*}/common"

listening() { [ -n "$(ss --no-header --listening --tcp "sport = $1")" ]; }

start_syslog() {
    socat -u UNIX-RECV:/dev/log "OPEN:/lab/log/$1.syslog,creat,append" &
    wait_for test -S /dev/log
}

# A site's profile may replace these two.
prepare_head() { :; }
prepare_node() { :; }

# Slurm's commands, as if they had been built with this prefix.
move_commands() {
    local name
    mount -t tmpfs -o mode=755 slurm "$1"
    mkdir "$1"/{bin,libexec}
    for name in sacct sacctmgr salloc sbatch scancel scontrol sinfo squeue srun; do
        cp "/usr/bin/$name" "$1/libexec"
        printf '#!/bin/sh\nSLURM_CONF=%s exec %s "$@"\n' "${SLURM_CONF:-/etc/slurm/slurm.conf}" "$1/libexec/$name" >"$1/bin/$name"
        chmod 755 "$1/bin/$name"
        mount --bind /dev/null "/usr/bin/$name"
    done
}

# The node keeps only the key, and gets Slurm's other files from slurmctld.
go_configless() {
    mkdir /run/etc
    [ ! -e /etc/slurm/slurm.key ] || cp -p /etc/slurm/slurm.key /run/etc
    mount --bind /run/etc /etc/slurm
    slurmd_options+=(--conf-server head)
}

# Does what power saving has asked for.
cloud() {
    local request node
    while sleep 0.2; do
        for request in /lab/work/power.*.*; do
            node=${request##*.}
            [ -e "$request" ] || continue
            case $request in
            *.halt.*) ! is_up "$node" || halt "$node" ;;
            *.boot.*) is_up "$node" || { touch "/lab/work/reboot.$node"; boot "$node"; } ;;
            esac
            rm "$request"
        done
    done
}

is_up() { ip link show "$1" >/dev/null 2>&1; }

init() {
    mount_root "$1" "$2"
    mount -t sysfs -o ro sysfs "$1/sys"
    mount --bind "$2/prefix" "$1/opt/gpuvet"
    enter_root "$1"
    exec /lab/bin/cluster head
}

head() {
    hostname head
    ip link set lo up
    ip link add switch type bridge
    ip address add 10.0.0.254/24 dev switch
    ip link set switch up
    mkdir -p /var/{lib/gpuvet,spool/slurmd,spool/slurmctld,munge} /run/munge
    ln -s /run /var/run
    chown slurm /var/spool/slurmctld /etc/slurm/slurmdbd.conf
    chmod 600 /etc/slurm/slurmdbd.conf
    chmod 1777 /lab/log /lab/work
    prepare_head

    cp -r /opt/empty-database /var/database
    # slurmdbd would create it, but MariaDB 11.8.9's client library is unusable after a failed connection.
    mkdir /var/database/slurm_acct_db
    mungekey --keyfile=/var/munge/key
    munged --force --key-file=/var/munge/key --socket=/var/munge/munge.socket.2 --pid-file=/var/munge/pid \
        --seed-file=/var/munge/seed --log-file=/lab/log/munged.log 2>/dev/null
    mount --bind /var/munge /run/munge
    start mariadbd
    start slurmdbd
    start slurmctld
    if grep -qs ^NodeName=head /etc/slurm/slurm.conf; then
        touch /dev/kmsg
        start_syslog head
        setsid slurmd -D </dev/null >>/lab/log/head.log 2>&1 &
    fi
    for node in /lab/nodes/*; do
        boot "${node##*/}"
    done
    [ ! -e /lab/site/boot ] || cloud </dev/null >>/lab/log/cloud.log 2>&1 &
    echo ready
    # As PID 1, this shell reaps orphans while it waits for a child.
    cat >/dev/null
}

start() {
    local -A ports=([slurmctld]=6817 [slurmdbd]=6819 [mariadbd]=3306)
    local options=(-D)
    # After a crash in its first minutes, 26.05 would stop at a state file that it had not written yet.
    [ "$1" != slurmctld ] || options+=(-i)
    [ "$1" != mariadbd ] || options=(--no-defaults --user=root --datadir=/var/database --socket=/run/mariadb.sock
        --bind-address=127.0.0.1 --skip-ssl --skip-name-resolve --innodb-log-file-size=4M --innodb-buffer-pool-size=32M
        --loose-innodb-snapshot-isolation=OFF)
    setsid "$1" "${options[@]}" </dev/null >>"/lab/log/$1.log" 2>&1 &
    wait_for listening "${ports[$1]}"
}

crash() {
    pkill -KILL --exact "$1" || true
    wait_for not pgrep --exact "$1"
}

# As systemd does, it kills a daemon that does not end. slurmctld before 24.11.6 can hang on its way out.
stop() {
    local deadline=$((SECONDS + 20))
    pkill --exact "$1"
    while pgrep --exact "$1" >/dev/null && ((SECONDS < deadline)); do
        sleep 0.05
    done
    crash "$1"
}

restart() {
    local node
    stop slurmctld
    start slurmctld
    for node in /lab/nodes/*; do
        node=${node##*/}
        is_up "$node" || continue
        on "$node" sh -c 'rm /run/slurmd-started; pkill --exact slurmd'
        registered "$node"
    done
}

registered() {
    wait_for on "$1" test -e /run/slurmd-started
    wait_for has_registered "$1"
}

has_registered() {
    local started
    started=$(SLURM_TIME_FORMAT=%s scontrol show node "$1" | sed -n 's/.*SlurmdStartTime=\([0-9]*\).*/\1/p')
    ((started >= $(on "$1" stat --format=%Y /run/slurmd-started)))
}

boot() {
    local node=$1 process
    # A node's first boot keeps the hardware that it was given.
    [ ! -e "/run/$node.pid" ] || inject "$node" --new-boot
    setsid unshare --net --uts --mount --pid --fork --kill-child --mount-proc /lab/bin/cluster node "$node" \
        </dev/null >>"/lab/log/$node.log" 2>&1 &
    disown
    wait_for pgrep --parent $!
    process=$(pgrep --parent $!)
    echo "$process" >"/run/$node.pid"
    ip link add "$node" type veth peer name eth0 address "02:00:00:00:00:0${node#n}" netns "$process"
    ip link set "$node" master switch up
    wait_for on "$node" test -e /run/booted
}

halt() {
    local process
    process=$(cat "/run/$1.pid")
    ip link delete "$1"
    kill -KILL "$process"
    wait_for test ! -e "/proc/$process"
}

reboot() {
    halt "$1"
    boot "$1"
}

on() { nsenter --target "$(cat "/run/$1.pid")" --net --uts --mount --pid --root --wd "${@:2}"; }

# gpuvet finds everything at its usual path, so it runs with no config file.
node() {
    local files=/lab/nodes/$1 minor rebooted=() slurmd_options=(-N "$1")
    hostname "$1"
    wait_for ip address add "10.0.0.${1#n}/24" dev eth0
    ip link set eth0 up
    ip link set lo up
    mount -t tmpfs -o mode=755 run /run
    mkdir -p /run/{munge,hardware} "$files"/{state,spool}
    chmod 700 "$files/state"
    mount --bind /var/munge /run/munge
    mount --bind "$files/hardware" /run/hardware
    mount --bind "$files/state" /var/lib/gpuvet
    [ ! -e "$files/read-only" ] || mount -o remount,bind,ro /var/lib/gpuvet
    mount --bind "$files/spool" /var/spool/slurmd
    mount --bind "$files/hardware/proc/uptime" /proc/uptime
    mount --bind {"$files/hardware",}/proc/sys/kernel/random/boot_id
    mount --bind "$files/hardware/sys" /sys
    make_devices /dev
    touch /dev/kmsg
    mount --bind "$files/hardware/kmsg" /dev/kmsg
    for minor in {0..7}; do
        mknod -m 666 "/dev/nvidia$minor" c 195 "$minor"
    done
    mkdir /dev/nvidia-caps
    for minor in 12 21; do
        mknod -m 666 "/dev/nvidia-caps/nvidia-cap$minor" c 240 "$minor"
    done
    start_syslog "$1"
    prepare_node "$1"
    # slurmd would take its boot time from the real kernel, and slurmctld would go on waiting for the reboot.
    if rm "/lab/work/reboot.$1" 2>/dev/null; then
        rebooted=(-b)
        # Uptime is rounded, which could put the boot in the second before the request.
        sleep 1
    fi
    touch /run/booted
    while true; do
        touch /run/slurmd-started
        slurmd -D "${slurmd_options[@]}" "${rebooted[@]}" || true
        rebooted=()
        # Slurm tells one slurmd from the next by its start, in whole seconds.
        sleep 1
    done
}

# shellcheck source=/dev/null
[ ! -e /lab/site/site.sh ] || . /lab/site/site.sh

case ${1-} in
init | head | node | start | stop | crash | restart | registered | reboot | halt | boot | on) "$@" ;;
*) sed -n 's/^#   //p' "$0" ;;
esac
