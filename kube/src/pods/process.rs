//! Which pod a process is in.

use std::fs;

/// A static pod's uid has no dashes.
const UID_LENGTHS: [usize; 2] = [32, 36];

/// The uid that the kubelet has for the process's pod. `pid` is the host's, as the driver gives it.
pub fn pod_uid(pid: u32) -> Option<String> {
    let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
    // A kubelet with `cgroupsPerQOS: false` makes no cgroup for a pod.
    in_cgroups(&read("cgroup")?).or_else(|| in_mounts(&read("mountinfo")?))
}

/// The first that is named counts, since a pod may name the cgroups below its own.
fn in_cgroups(cgroups: &str) -> Option<String> {
    cgroups.split(['/', '\n']).find_map(|name| {
        let (_, uid) = name.trim_end_matches(".slice").rsplit_once("pod")?;
        as_uid(&uid.replace('_', "-"))
    })
}

/// The kubelet gives each container an `/etc/hosts` from its pod's directory.
fn in_mounts(mounts: &str) -> Option<String> {
    let mut roots = mounts.lines().filter_map(|mount| mount.split(' ').nth(3));
    roots.find_map(|root| as_uid(root.strip_suffix("/etc-hosts")?.rsplit_once("/pods/")?.1))
}

fn as_uid(text: &str) -> Option<String> {
    let is_hex = text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    (is_hex && UID_LENGTHS.contains(&text.len())).then(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0b6c1c5e-7a52-4c0e-9d3b-1f2a3b4c5d6e";

    #[test]
    fn each_cgroup_driver_names_the_pod() {
        let other = UID.replace('0', "1");
        let slice = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
        for cgroups in [
            format!("0::/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-1.scope\n"),
            format!("5:pids:/\n4:memory:/kubepods/besteffort/pod{UID}/abc\n"),
            format!("0::/../../pod{UID}/abc/pod{other}\n"),
        ] {
            assert_eq!(in_cgroups(&cgroups).as_deref(), Some(UID), "{cgroups}");
        }
        assert_eq!(in_cgroups("0::/system.slice/podman.service\n"), None);
    }

    #[test]
    fn so_does_the_mount_of_its_hosts_file() {
        let mounts = format!(
            "1 0 0:1 / / rw - overlay overlay rw\n\
             2 1 8:1 /var/lib/kubelet/pods/{UID}/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n"
        );
        assert_eq!(in_mounts(&mounts).as_deref(), Some(UID));
    }
}
