#!/bin/bash
# The Kubernetes lab's processes. `init` must be PID 1 of new namespaces; the other commands run inside them.
#
#   init ROOT LAB PREFIX KUBE     run the cluster that LAB describes, until standard input closes
#   start_api_server, stop_api_server
#   start_agent|stop_agent NODE   the agent that runs as a plain process
#   reboot|halt|boot NODE         halt is a power cut
#   on NODE COMMAND...
#   as_agent NODE COMMAND...      on the node, with the agent's hardware, variables and credentials
#   as_user COMMAND...            with only a kubeconfig
#   call PATH [CURL_OPTION...]    call the API server as the admin
#   apply_chart                   give the agents the rights that the chart does for /etc/gpuvet/gpuvet.toml
#   rotate_tokens                 revoke the agents' tokens, and give them new ones
#   load_image NODE NAME [DIRECTORY]   make an image of busybox, the C library and the files in DIRECTORY
set -euo pipefail
export PATH=/lab/bin:/opt/gpuvet/bin:/lab/kubernetes/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# shellcheck source=tests/lab/common.sh
. "${0%/*}/common"

patience=240
# No kube-proxy runs, so the API server itself has the address of its service.
server=10.96.0.1
# Root on a node is this user on the machine, and so can change none of its sysctls or cgroups.
node_root=100000
account=/api/v1/namespaces/gpuvet/serviceaccounts/gpuvet
secrets=/var/run/secrets/kubernetes.io/serviceaccount

has_kubelet() { [ -e "/lab/nodes/$1/kubelet" ]; }
has() { [ -e "/lab/with-$1" ]; }

daemon() {
    setsid "${@:2}" </dev/null >>"/lab/log/$1.log" 2>&1 &
    disown
}

call() {
    curl --silent --show-error --fail-with-body --cacert /lab/keys/ca.crt --oauth2-bearer admin "https://$server$1" "${@:2}"
}

create() { call "$1" --header 'Content-Type: application/json' --data "$2"; }

make_keys() {
    local new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -x509)
    mkdir "$1"
    openssl req "${new_key[@]}" -subj /CN=lab -keyout "$1/ca.key" -out "$1/ca.crt"
    openssl req "${new_key[@]}" -subj /CN=kubernetes -keyout "$1/server.key" -out "$1/server.crt" \
        -CA "$1/ca.crt" -CAkey "$1/ca.key" -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$server,DNS:kubernetes"
    openssl ecparam -genkey -name prime256v1 -noout -out "$1/accounts.key"
}

# Prints the kubeconfig of the user whose token this is.
kubeconfig() {
    cat <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
users: [{name: lab, user: {token: "$1"}}]
clusters:
- name: lab
  cluster:
    server: https://$server
    certificate-authority-data: $(base64 --wrap=0 /lab/keys/ca.crt)
END
}

# The built programs need this machine's C library.
lay_out_base_image() {
    local image=$1 prefix=$2 runtime=$3
    mkdir -p "$image"/{bin,etc,tmp,run,var,usr/lib}
    ln -s usr/lib "$image/lib"
    ln -s /run "$image/var/run"
    echo root:x:0:0::/:/bin/sh >"$image/etc/passwd"
    cp "$runtime/bin/busybox" "$image/bin"
    chroot "$image" /bin/busybox --install -s /bin
    ldd "$prefix/bin/gpuvet" | grep -o '/[^ ]*' | xargs cp --dereference --parents --target-directory="$image"
}

init() {
    local root=$1 lab=$2 prefix=$3 kube=$4
    umask 022
    make_keys "$lab/keys" 2>"$lab/log/openssl.log"
    lay_out_base_image "$lab/base-image" "$prefix" "$kube/runtime"
    mkdir "$lab"/{kubernetes,runtime}

    mount_root "$root" "$lab"
    # A privileged container can have a writable sysfs only if its node has one.
    mount -t sysfs sysfs "$root/sys"
    mount --rbind /sys/fs/cgroup "$root/sys/fs/cgroup"
    mount --bind -o ro "$prefix" "$root/opt/gpuvet"
    mount --bind -o ro "$kube/programs" "$root/lab/kubernetes"
    mount --bind -o ro "$kube/runtime/usr" "$root/lab/runtime"
    enter_root "$root"
    exec /lab/bin/cluster head
}

head() {
    local node
    hostname head
    ip link set lo up
    ip link add switch type bridge
    ip address add 10.0.0.254/24 dev switch
    ip address add "$server/32" dev switch
    ip link set switch up
    ln -s /run /var/run
    touch /dev/kmsg
    chmod 1777 /lab/log /lab/work
    # Nothing may take this for a Slurm cluster.
    mount --bind /dev/null /usr/bin/scontrol
    mount --bind /dev/null /opt/gpuvet/libexec/gpuvet/gpuvet-slurm
    # The script of that name shortens the load test.
    touch /lab/bin/gpuvet-load
    mount --bind /opt/gpuvet/libexec/gpuvet/gpuvet-load /lab/bin/gpuvet-load
    mount --bind /lab/bin/short-load /opt/gpuvet/libexec/gpuvet/gpuvet-load

    start_control_plane
    make_node_users
    create /api/v1/namespaces '{"metadata": {"name": "gpuvet"}}' >/dev/null
    for node in /lab/nodes/*; do
        create /api/v1/nodes "@$node/node.json" >/dev/null
    done
    ! has agents || apply_chart
    for node in /lab/nodes/*; do
        boot "${node##*/}"
    done
    ! has scheduler || wait_for call /api/v1/namespaces/default/serviceaccounts/default
    echo ready
    # As PID 1, this shell reaps orphans while it waits for a child.
    cat >/dev/null
}

start_control_plane() {
    local node component=(--kubeconfig=/lab/admin.kubeconfig --secure-port=0 --leader-elect=false)
    local controllers=(daemonset deployment disruption garbagecollector job namespace nodelifecycle podgc replicaset
        resource-claim-controller resourcequota root-ca-cert-publisher serviceaccount statefulset taint-eviction-controller)
    kubeconfig admin >/lab/admin.kubeconfig
    echo admin,admin,admin,system:masters >/lab/keys/tokens.csv
    for node in /lab/nodes/*; do
        node=${node##*/}
        echo "$node,system:node:$node,$node,system:nodes" >>/lab/keys/tokens.csv
    done

    daemon etcd etcd --data-dir=/var/etcd --logger=zap --log-level=error
    start_api_server
    has scheduler || return 0
    daemon scheduler kube-scheduler "${component[@]}"
    # No node is ever taken for dead: some have no kubelet, and on a busy machine a kubelet can be late.
    daemon controllers kube-controller-manager "${component[@]}" --controllers="$(IFS=,; echo "${controllers[*]}")" \
        --feature-gates=WatchListClient=false \
        --root-ca-file=/lab/keys/ca.crt --node-monitor-grace-period=24h --node-startup-grace-period=24h
}

start_api_server() {
    local unused_plugins=TaintNodesByCondition
    # It refuses pods until a controller has made their namespace's account.
    has scheduler || unused_plugins+=,ServiceAccount
    GOGC=300 daemon api-server kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
        --bind-address=$server --advertise-address=10.0.0.254 --secure-port=443 --endpoint-reconciler-type=none \
        --service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP \
        --tls-cert-file=/lab/keys/server.crt --tls-private-key-file=/lab/keys/server.key \
        --client-ca-file=/lab/keys/ca.crt --token-auth-file=/lab/keys/tokens.csv --authorization-mode=Node,RBAC \
        --service-account-issuer=https://$server --service-account-key-file=/lab/keys/accounts.key \
        --service-account-signing-key-file=/lab/keys/accounts.key --allow-privileged \
        --audit-policy-file=/lab/audit-policy.yaml --audit-log-path=/lab/audit.jsonl \
        --disable-admission-plugins=$unused_plugins --enable-priority-and-fairness=false --profiling=false \
        --runtime-config=autoscaling/v1=false,autoscaling/v2=false,flowcontrol.apiserver.k8s.io/v1=false
    wait_for call /readyz
}

stop_api_server() {
    pkill -KILL --exact kube-apiserver
    wait_for not pgrep --exact kube-apiserver
}

# All of the chart, with a DaemonSet that fits no node.
apply_chart() {
    helm template gpuvet /lab/chart --namespace=gpuvet --set-file=config=/etc/gpuvet/gpuvet.toml \
        --set=nodeSelector.runs=nowhere |
        kubectl apply --server-side --force-conflicts --validate=false --filename=- >/dev/null
    wait_for policy_is_in_force
}

policy_is_in_force() {
    local answer
    answer=$(call '/api/v1/nodes/n1?dryRun=All' --request PATCH --data '{"metadata": {"labels": {"a": "b"}}}' \
        --header 'Content-Type: application/merge-patch+json' \
        --header 'Impersonate-User: system:serviceaccount:gpuvet:gpuvet') || true
    [[ $answer == *ValidatingAdmissionPolicy* ]]
}

issue_token() {
    local directory=/lab/nodes/$1/account
    mkdir -p "$directory"
    cp /lab/keys/ca.crt "$directory"
    printf gpuvet >"$directory/namespace"
    create "$account/token" '{"spec": {"expirationSeconds": 86400,
        "boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": "'"$1"'"}}}' |
        grep -oP '"token": ?"\K[^"]+' >"$directory/draft"
    mv "$directory/draft" "$directory/token"
}

# A token is good only for the account that had the name at the time.
rotate_tokens() {
    local node old
    old=$(cat /lab/nodes/n1/account/token)
    call "$account" --request DELETE >/dev/null
    create "${account%/*}" '{"metadata": {"name": "gpuvet"}}' >/dev/null
    for node in /lab/nodes/*; do
        issue_token "${node##*/}"
    done
    wait_for not call /api --oauth2-bearer "$old"
}

# One process holds the user namespace that all nodes are in.
make_node_users() {
    daemon users unshare --user sleep infinity
    echo $! >/run/users.pid
    wait_for grep -qx sleep "/proc/$!/comm"
    echo "0 $node_root 65536" | tee "/proc/$!/uid_map" >"/proc/$!/gid_map"
    install -d -o $node_root /var/nodes
    chown -hR $node_root:$node_root /lab/nodes
}

boot() {
    local node=$1 number=${1#n} process
    # A node's first boot keeps the hardware that it was given.
    if [ -e "/run/$node.pid" ]; then
        inject "$node" --new-boot
    elif has agents; then
        issue_token "$node"
    fi
    daemon "$node" nsenter --user --target "$(cat /run/users.pid)" \
        unshare --net --uts --ipc --mount --pid --fork --kill-child --mount-proc /lab/bin/cluster node "$node"
    wait_for pgrep --parent $!
    process=$(pgrep --parent $!)
    echo "$process" >"/run/$node.pid"
    ip link add "$node" type veth peer name eth0 address "02:00:00:00:00:0$number" netns "$process"
    ip link set "$node" master switch up
    ip route replace "10.1.$number.0/24" via "10.0.0.$number"
    wait_for test -e "/proc/$process/root/run/booted"
    ! has agents || start_agent "$node"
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

on() { nsenter --target "$(cat "/run/$1.pid")" --user --net --uts --ipc --mount --pid --root --wd "${@:2}"; }

node() {
    local files=/lab/nodes/$1 disk=/var/nodes/$1
    hostname "$1"
    wait_for ip address add "10.0.0.${1#n}/24" dev eth0
    ip link set eth0 up
    ip link set lo up
    ip route add default via 10.0.0.254

    mkdir -p "$disk"/{lib/gpuvet,log} "$files/state"
    chmod 700 "$files/state"
    ln -sfn /run "$disk/run"
    mount --bind "$disk" /var
    mount --bind "$files/state" /var/lib/gpuvet
    mount -t tmpfs -o mode=755 run /run
    mount -t tmpfs shm /dev/shm
    # The root's libraries link to the first. The GPU operator has its driver at the second.
    mkdir -p /run/hardware /run/nvidia/driver/usr/lib64
    mount --bind "$files/hardware" /run/hardware
    mount --bind "$files/hardware" /run/nvidia/driver/usr/lib64
    mount --bind "$files/hardware/proc/uptime" /proc/uptime
    mount --bind {"$files/hardware",}/proc/sys/kernel/random/boot_id
    mount --bind "$files/hardware/kmsg" /dev/kmsg
    mount --make-rshared /

    ! has_kubelet "$1" || start_kubelet "$1"
    touch /run/booted
    while true; do
        sleep infinity || true
    done
}

start_kubelet() {
    PATH=/lab/runtime/bin:/lab/runtime/sbin:$PATH
    mkdir -p /run/cni /run/static-pods /var/lib/kubelet
    sed "s/NUMBER/${1#n}/" /lab/network.conflist >/run/cni/lab.conflist
    echo 1 >/proc/sys/net/ipv4/ip_forward
    kubeconfig "$1" >/run/kubelet.kubeconfig

    daemon "$1-containerd" containerd --config=/lab/containerd.toml --log-level=warn
    wait_for test -S /run/containerd/containerd.sock
    [ -e /var/lib/image-loaded ] || import_image base
    touch /var/lib/image-loaded
    daemon "$1-kubelet" kubelet --config=/lab/kubelet.yaml --kubeconfig=/run/kubelet.kubeconfig --node-ip="10.0.0.${1#n}"
    daemon "$1-device-plugin" device-plugin /run/hardware /var/lib/kubelet/device-plugins
}

load_image() { on "$1" /lab/bin/cluster import_image "${@:2}"; }

# It writes what `docker save` would.
import_image() {
    local name=$1 work layer
    work=$(mktemp --directory)
    tar --create --owner=0 --group=0 --file="$work/layer.tar" --directory=/lab/base-image . ${2:+--directory="$2" .}
    layer=$(sha256sum <"$work/layer.tar" | cut -c1-64)
    cat >"$work/config.json" <<END
{"os": "linux", "architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')",
 "config": {"Env": ["PATH=/usr/local/bin:/bin"], "Cmd": ["sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"localhost/$name:lab\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
    tar --create --directory="$work" manifest.json config.json layer.tar |
        /lab/runtime/bin/ctr --namespace=k8s.io images import --snapshotter=overlayfs - >/dev/null
    rm -r "$work"
}

as_agent() { on "$1" unshare --mount --propagation=slave /lab/bin/cluster in_agents_mounts "$@"; }

# The kubelet needs the real sysfs, so only the agent gets the simulated one.
in_agents_mounts() {
    mount --bind /run/hardware/sys /sys
    mkdir -p $secrets
    [ ! -e "/lab/nodes/$1/account" ] || mount --bind "/lab/nodes/$1/account" $secrets
    exec env --ignore-environment PATH="$PATH" NODE_NAME="$1" POD_NAME="gpuvet-$1" GPUVET_SCHEDULER=kubernetes \
        KUBERNETES_SERVICE_HOST=$server KUBERNETES_SERVICE_PORT=443 "${@:2}"
}

start_agent() {
    as_agent "$1" setsid --fork /lab/bin/cluster keep_agent_running </dev/null >>"/lab/log/$1-agent.log" 2>&1
    wait_for on "$1" test -s /run/agent.session
}

# As the kubelet would.
keep_agent_running() {
    echo $$ >/run/agent.session
    while true; do
        gpuvet kube && echo "lab: the agent ended with 0" || echo "lab: the agent ended with $?"
        sleep 1
    done
}

# As a container's end does, this kills the agent's children too.
stop_agent() {
    local session
    session=$(on "$1" cat /run/agent.session)
    wait_for not on "$1" pkill -KILL --session "$session"
    on "$1" rm /run/agent.session
}

as_user() {
    setpriv --reuid=alice --regid=alice --clear-groups env HOME=/lab/work KUBECONFIG="${KUBECONFIG:-/lab/admin.kubeconfig}" "$@"
}

if [[ $# -gt 0 && $(type -t "$1") == function ]]; then
    "$@"
else
    sed -n 's/^#   //p' "$0"
fi
