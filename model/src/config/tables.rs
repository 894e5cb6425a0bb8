//! The tables of `gpuvet.toml`, with their defaults.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use crate::named;
use serde::{Deserialize, Deserializer, Serialize};

use super::Window;
use super::value::{
    absolute, address, cap_percent, command, dcgm_levels, hook_deadline, name, node, node_list,
    percent, preflight_deadline, price, require, some_absolute, span, span_or_zero, textfile,
    years,
};

/// Declares a table of the file, with each key's default beside it.
macro_rules! section {
    (
        $(#[$doc:meta])*
        $name:ident { $($(#[$meta:meta])* $key:ident: $type:ty = $default:expr,)+ }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$meta])* pub $key: $type,)+
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }
    };
}

section! {
    /// `[paths]`. Where gpuvet finds things, and where it keeps its own files.
    Paths {
        /// NVIDIA's library: a name for the dynamic loader to find, or a full path.
        nvml: PathBuf = "libnvidia-ml.so.1".into(),
        /// The kernel log. It may also be a growing file of the same records that starts anew at
        /// each boot.
        #[serde(deserialize_with = "absolute")]
        kernel_log: PathBuf = "/dev/kmsg".into(),
        /// Where sysfs is mounted.
        #[serde(deserialize_with = "absolute")]
        sysfs: PathBuf = "/sys".into(),
        /// Where procfs is mounted.
        #[serde(deserialize_with = "absolute")]
        procfs: PathBuf = "/proc".into(),
        /// What gpuvet keeps across reboots. Put it on a local disk.
        #[serde(deserialize_with = "absolute")]
        state: PathBuf = "/var/lib/gpuvet".into(),
        /// Locks and sockets. It must be the same on all nodes, which find each other's socket by
        /// this path.
        #[serde(deserialize_with = "absolute")]
        runtime: PathBuf = "/run/gpuvet".into(),
        /// Set this only if slurm.conf is in none of the usual places. Slurm does not tell a health
        /// check where it is.
        #[serde(deserialize_with = "some_absolute")]
        slurm_conf: Option<PathBuf> = None,
        /// The kubelet's directory, on Kubernetes.
        #[serde(deserialize_with = "absolute")]
        kubelet: PathBuf = "/var/lib/kubelet".into(),
    }
}

section! {
    /// `[probe]`. How long gpuvet waits for the driver, and how often it asks.
    Probing {
        /// The deadline of each hook. NVML gets four fifths of it.
        #[serde(with = "hook_deadline")]
        timeout: Duration = Duration::from_secs(10),
        /// A driver that has not answered for this long has failed.
        #[serde(with = "span")]
        silent_after: Duration = Duration::from_mins(2),
        /// The watcher checks the node itself when no hook has done so for this long.
        #[serde(with = "span")]
        at_least_every: Duration = Duration::from_secs(90),
        /// How long a job's processes or memory may stay on a GPU after the job has ended.
        #[serde(with = "span")]
        leftovers_for: Duration = Duration::from_mins(1),
    }
}

impl Probing {
    /// How long a hook waits for what it reads. The rest of its deadline is for draining.
    pub fn hook_patience(&self) -> Duration {
        self.timeout.mul_f64(0.8)
    }

    /// How long the driver may take to answer where no job is waiting.
    pub fn longest_wait(&self) -> Duration {
        self.silent_after.max(self.timeout)
    }
}

section! {
    /// `[goodput]`. How gpuvet measures jobs. If the site caps GPU power, also set power_limit_w in
    /// `[[expect]]`.
    Goodput {
        /// The sacct field that gets the comment: "SystemComment", "AdminComment" or "Comment".
        field: CommentField = CommentField::SystemComment,
        /// How long a GPU must look hung before that is a stall. The stall then counts from its
        /// start.
        #[serde(with = "span")]
        stall_after: Duration = Duration::from_mins(5),
        /// How long a job's GPU must be idle before gpuvet fleet and the notify command report it.
        #[serde(with = "span")]
        idle_after: Duration = Duration::from_mins(30),
        /// How long to wait for a job's other nodes before writing a comment with nodes=k/n.
        #[serde(with = "span")]
        merge_wait: Duration = Duration::from_mins(1),
        /// How often to ask slurmdbd for jobs whose records were all lost, and mark them as not
        /// seen.
        #[serde(with = "span")]
        sweep_every: Duration = Duration::from_hours(12),
        /// Another way to write `power_limit_w` for all nodes. Parsing moves it into a first
        /// `[[expect]]` entry, so it is always `None` afterwards.
        usual_power_limit_w: Option<u16> = None,
        /// Read SM, tensor and memory activity on GPUs that have it (Hopper and later). This is the
        /// only way to measure MIG instances.
        gpm: bool = true,
        /// Write stalls, and advice about faults, to the job's output.
        tell_users: bool = true,
        /// Ask NCCL in a hung job which rank the others wait for, and give jobs that share a node
        /// their own NCCL_RAS_ADDR for that.
        ask_nccl: bool = true,
        /// How often to read a job's --gpuvet-checkpoint path.
        #[serde(with = "span")]
        checkpoint_poll: Duration = Duration::from_mins(1),
        /// How long that path must stay unchanged before the checkpoint counts as whole.
        #[serde(with = "span")]
        checkpoint_settle: Duration = Duration::from_mins(1),
    }
}

section! {
    /// `[ecc]`. Limits for GPU memory. A GPU that reaches one needs service.
    EccLimits {
        /// Rows that were remapped for uncorrectable errors.
        remapped_rows: NonZeroU32 = nonzero(512),
        /// Retired pages.
        retired_pages: NonZeroU32 = nonzero(63),
        /// Corrected errors for each hour of load. A hundredth of this warns.
        corrected_per_gpu_hour: NonZeroU32 = nonzero(1_000_000),
    }
}

section! {
    /// `[nvlink]`. Limits for NVLink errors, summed over a GPU's links. A GPU that reaches one
    /// needs service. Fewer errors warn.
    NvLinkLimits {
        /// CRC errors in an hour.
        crc_per_hour: NonZeroU32 = nonzero(60_000),
        /// CRC errors in a minute.
        crc_per_minute: NonZeroU32 = nonzero(6000),
        /// Replays in a minute.
        replays_per_minute: NonZeroU32 = nonzero(6000),
        /// Recoveries in a minute.
        recoveries_per_minute: NonZeroU32 = nonzero(5),
    }
}

section! {
    /// `[thermal]`. Limits for GPU heat. A GPU is compared with the median of its siblings: at
    /// least two other GPUs of the same model in the node, at the same load.
    ThermalLimits {
        /// A thermal slowdown under load warns at once, and drains after this long.
        #[serde(with = "span")]
        slowdown_for: Duration = Duration::from_mins(5),
        /// A power brake warns at once, and drains after this long.
        #[serde(with = "span")]
        power_brake_for: Duration = Duration::from_mins(1),
        /// Memory warns at the GPU's own temperature limit, and drains this many degrees above it.
        memory_excess_c: u8 = 5,
        /// Drain if a GPU is this many degrees hotter than its siblings, for as long as
        /// slowdown_for.
        hotter_than_siblings_c: NonZeroU32 = nonzero(25),
        /// Warn if a GPU is this much slower than its siblings, for as long as slowdown_for.
        slower_than_siblings_percent: NonZeroU32 = nonzero(25),
        /// Warn if a GPU at full power is this many degrees hotter than in its first hour at full
        /// power.
        drift_c: NonZeroU32 = nonzero(10),
    }
}

section! {
    /// `[xid]`. Limits for Xids that are harmless one at a time.
    XidLimits {
        /// Drain when one GPU logs Xid 63, or Xid 94, in this many separate hours of a day.
        repeats_per_day: NonZeroU32 = nonzero(5),
        /// Warn when the programs of this many users cause Xids on one GPU, and on no other.
        users_per_day: NonZeroU32 = nonzero(3),
    }
}

section! {
    /// `[pcie]`. Limits for PCIe links. A hundredth of an hourly limit warns.
    PcieLimits {
        /// How long a link may be slow or narrow under load. At idle that is normal.
        #[serde(with = "span")]
        slow_for: Duration = Duration::from_mins(2),
        /// A GPU's replays in an hour.
        replays_per_hour: NonZeroU32 = nonzero(100_000),
        /// Corrected AER errors in an hour, on a GPU, a NIC, or a port above one.
        corrected_per_hour: NonZeroU32 = nonzero(100_000),
    }
}

section! {
    /// `[network]`. Limits for InfiniBand and RoCE ports.
    NetworkLimits {
        /// How long a port may be down, or slower than expected.
        #[serde(with = "span")]
        down_for: Duration = Duration::from_mins(4),
        /// How often a port's link may go down in a day. Fewer flaps warn.
        flaps_per_day: NonZeroU32 = nonzero(5),
        /// Symbol errors in an hour. A hundredth of this warns.
        symbol_errors_per_hour: NonZeroU32 = nonzero(120),
        /// Warn from this many retries in an hour. They never drain, as the other end is as often
        /// at fault.
        retries_per_hour: NonZeroU32 = nonzero(1000),
    }
}

section! {
    /// `[host]`. Limits for the rest of the node.
    HostLimits {
        /// How long a CPU, memory module, NIC or disk may be at its critical temperature, or a fan
        /// faulty.
        #[serde(with = "span")]
        hot_for: Duration = Duration::from_mins(5),
        /// Corrected errors of one memory controller in an hour. A hundredth of this warns.
        corrected_memory_per_hour: NonZeroU32 = nonzero(10_000),
        /// Warn when the BMC reads more than this many watts for the whole node.
        power_w: Option<u32> = None,
    }
}

section! {
    /// `[tools]`. Other programs that gpuvet runs. No hook waits for them, and gpuvet does without
    /// one that is not installed.
    Tools {
        /// How often the watcher runs ipmitool and smartctl.
        #[serde(with = "span")]
        every: Duration = Duration::from_mins(5),
        /// How long either of those, or the notify command, may take.
        #[serde(with = "span")]
        timeout: Duration = Duration::from_mins(1),
        /// How often the watcher validates each GPU's InfoROM.
        #[serde(with = "span")]
        inforom_every: Duration = Duration::from_hours(1),
        /// It reads the BMC's sensors.
        ipmitool: PathBuf = "ipmitool".into(),
        /// It reads the health of NVMe disks.
        smartctl: PathBuf = "smartctl".into(),
        /// It resets GPUs, if the site allows that.
        nvidia_smi: PathBuf = "nvidia-smi".into(),
        /// It makes the report that NVIDIA asks for, at a hardware drain.
        nvidia_bug_report: PathBuf = "nvidia-bug-report.sh".into(),
        /// The directory of scontrol, sbatch and Slurm's other commands, if it is not on the usual
        /// PATH.
        slurm_commands: Option<PathBuf> = None,
        /// DCGM's command, for load tests.
        dcgmi: PathBuf = "dcgmi".into(),
        /// The program of nccl-tests, for load tests.
        all_reduce_perf: PathBuf = "all_reduce_perf".into(),
        /// The program of perftest, for tests between nodes.
        ib_write_bw: PathBuf = "ib_write_bw".into(),
        /// It tests storage in load tests.
        fio: PathBuf = "fio".into(),
        /// NCCL Inspector's library, for jobs with --gpuvet-nccl-timings.
        #[serde(deserialize_with = "some_absolute")]
        nccl_inspector: Option<PathBuf> = None,
    }
}

section! {
    /// `[budget]`. How many nodes gpuvet may drain at once without proof that they are dead.
    Budget {
        /// The limit, as a share of the GPU nodes that are powered up.
        #[serde(deserialize_with = "percent")]
        percent: u32 = 10,
        /// Raise the limit to this many nodes if the share is smaller.
        at_least: u32 = 2,
        /// Lower the limit to this many nodes if it is larger.
        at_most: Option<u32> = None,
    }
}

section! {
    /// `[flapping]`. A node that keeps draining and recovering stays out until an admin resumes it.
    Flapping {
        /// How many recoveries keep it out.
        recoveries: NonZeroU32 = nonzero(5),
        /// The time over which they are counted.
        #[serde(with = "span")]
        within: Duration = Duration::from_hours(7 * 24),
    }
}

section! {
    /// `[policy]`. What gpuvet may do to running jobs and faulty nodes.
    Policy {
        /// What it may do beyond draining and advising. Choose from "cap_power",
        /// "checkpoint_requeue", "requeue", "reset", "reboot", "kill_leftovers" and "give_back",
        /// and on Kubernetes "evict".
        actions: Vec<Permit> = Vec::new(),
        /// How often gpuvet weighs a job again while a fault touches it.
        #[serde(with = "span")]
        weigh_every: Duration = Duration::from_mins(1),
        /// Move a slow job only if that saves it at least this much time.
        #[serde(with = "span_or_zero")]
        least_gain: Duration = Duration::from_hours(1),
        /// The longest that a job may take to save a checkpoint. For this long, GPUs that rest or
        /// wait for one count as neither dead nor stalled.
        #[serde(with = "span")]
        checkpoint_takes: Duration = Duration::from_mins(30),
        /// Cap a hot GPU to this share of its power limit.
        #[serde(deserialize_with = "cap_percent")]
        cap_percent: u32 = 80,
        /// The most unsaved work that gpuvet may throw away to move a slow job.
        #[serde(with = "span_or_zero")]
        restart_budget: Duration = Duration::from_mins(30),
        /// How long a job takes from a requeue until it is working again.
        #[serde(with = "span_or_zero")]
        restart_takes: Duration = Duration::from_mins(10),
        /// The lowest --gpuvet-restart-budget that a user can get.
        #[serde(with = "span_or_zero")]
        least_restart_budget: Duration = Duration::ZERO,
        /// The highest --gpuvet-restart-budget that a user can get.
        #[serde(with = "span_or_zero")]
        most_restart_budget: Duration = Duration::from_hours(24),
        /// Whether gpuvet obeys --gpuvet-protect.
        users_may_protect: bool = true,
    }
}

section! {
    /// `[repair]`. How gpuvet resets and reboots, if policy.actions allows that.
    Repairs {
        /// If a fault comes back within this time of a repair, it gets the next stronger one.
        #[serde(with = "span")]
        remember_for: Duration = Duration::from_hours(7 * 24),
        /// Which repairs wait for a window or a maintenance reservation: "nothing", "degraded" or
        /// "everything".
        can_wait: CanWait = CanWait::Degraded,
        /// When those repairs may begin, in the node's local time. For example: `["Sat
        /// 02:00-06:00", "Mon-Fri 22:00-04:00"]`.
        windows: Vec<Window> = Vec::new(),
        /// Do not wait for a maintenance reservation that begins later than this.
        #[serde(with = "span_or_zero")]
        reservation_within: Duration = Duration::from_hours(24),
        /// How long a GPU reset may take.
        #[serde(with = "span")]
        reset_timeout: Duration = Duration::from_mins(5),
    }
}

section! {
    /// `[evidence]`. What a node keeps for the vendor at a hardware drain.
    Evidence {
        /// The most that all of a node's evidence takes. With 0, none is kept.
        quota_mib: u32 = 512,
        /// How long nvidia-bug-report.sh may take. Repairs wait for it.
        #[serde(with = "span")]
        timeout: Duration = Duration::from_mins(5),
        /// Keep it here, under the node's name, and not in `paths.state`.
        #[serde(deserialize_with = "some_absolute")]
        directory: Option<PathBuf> = None,
    }
}

section! {
    /// `[notify]`. How gpuvet tells admins of drains, repairs, returns, jobs and pauses.
    Notify {
        /// A program that gets each event as JSON on its standard input.
        #[serde(deserialize_with = "command", skip_serializing_if = "Vec::is_empty")]
        command: Vec<String> = Vec::new(),
        /// How long an event waits for others with its cause, to be told with them as one.
        #[serde(with = "span")]
        group_wait: Duration = Duration::from_secs(10),
        /// Whether events are grouped at all.
        group: bool = true,
    }
}

section! {
    /// `[diag]`. Load tests.
    Diag {
        /// A node that was drained for its GPUs must pass a standard test before it returns.
        gate: bool = true,
        /// What to do with that node if the test cannot run, as without libcuda: "hold" it and try
        /// again now and then, or "release" it untested.
        untested: Untested = Untested::Hold,
        /// Whether gpuvet obeys --gpuvet-preflight.
        preflight: bool = true,
        /// The longest that a preflight holds up its job. slurm.conf may leave it less.
        #[serde(with = "preflight_deadline")]
        preflight_timeout: Duration = Duration::from_secs(45),
        /// For this long, a GPU's result in a preflight also counts for later jobs.
        #[serde(with = "span_or_zero")]
        preflight_reuse: Duration = Duration::from_hours(1),
        /// Use the pass marks of the GPU's model. Set this to false if the site locks its clocks
        /// low.
        model_marks: bool = true,
        /// How long a quick test loads the GPUs.
        #[serde(with = "span")]
        quick: Duration = Duration::from_secs(15),
        /// How long a standard test loads them.
        #[serde(with = "span")]
        standard: Duration = Duration::from_secs(100),
        /// How long a long test loads them.
        #[serde(with = "span")]
        long: Duration = Duration::from_mins(30),
        /// How much longer than that a test may take before it counts as hung.
        #[serde(with = "span")]
        overrun: Duration = Duration::from_mins(2),
        /// DCGM's level in a quick, a standard and a long test, if dcgmi is installed. 0 leaves it
        /// out.
        #[serde(deserialize_with = "dcgm_levels")]
        dcgm_levels: [u8; 3] = [1, 1, 3],
        /// The value of srun's --mpi, for an all-reduce across nodes.
        mpi: String = "pmix".into(),
        /// Ports that the test between nodes leaves out, such as `["mlx5_8"]` for a management
        /// network.
        skip_ports: Vec<String> = Vec::new(),
        /// Where cuBLAS is, if the dynamic loader does not find it and it is not under
        /// /usr/local/cuda.
        #[serde(deserialize_with = "some_absolute")]
        cublas: Option<PathBuf> = None,
        /// A directory for fio to read from.
        #[serde(deserialize_with = "some_absolute")]
        storage: Option<PathBuf> = None,
        /// Warn if fio reads more slowly than this.
        storage_mb_s_per_gpu: Option<u32> = None,
    }
}

impl Diag {
    /// How long a test of this level loads the GPUs.
    pub fn duration(&self, level: Level) -> Duration {
        match level {
            Level::Quick => self.quick,
            Level::Standard => self.standard,
            Level::Long => self.long,
        }
    }
}

section! {
    /// `[idle_tests]`. Tests of idle nodes, which `gpuvet tend` submits.
    IdleTests {
        /// The share of the GPU nodes that may be under test at once. 0 is off, and any higher
        /// value allows at least one node.
        #[serde(deserialize_with = "percent")]
        percent: u32 = 0,
        /// How often to test each node.
        #[serde(with = "span")]
        every: Duration = Duration::from_hours(7 * 24),
        /// The test's level: "quick", "standard" or "long".
        level: Level = Level::Standard,
    }
}

section! {
    /// `[reserve]`. Spare nodes. `gpuvet tend` lends out one of them for each node that is drained
    /// or down.
    Reserve {
        /// The spares.
        #[serde(deserialize_with = "node_list")]
        nodes: Option<String> = None,
        /// The Slurm reservation that holds them.
        #[serde(deserialize_with = "name")]
        reservation: String = "gpuvet-spares".into(),
    }
}

section! {
    /// `[tend]`. `gpuvet tend` itself, which runs on one host.
    Tend {
        /// How often it looks at the cluster.
        #[serde(with = "span")]
        every: Duration = Duration::from_secs(30),
        /// More options for the jobs of tests and drills, such as `["--account=ops"]`.
        job_options: Vec<String> = Vec::new(),
    }
}

section! {
    /// `[hub]`. The hub.
    Hub {
        /// The Slurm node name of the host that runs `gpuvet hub`. It must be the same on all
        /// nodes. Without it there is no hub.
        #[serde(deserialize_with = "node")]
        node: Option<String> = None,
        /// How often each node sends its status. A node that misses three reports is silent. Nodes
        /// send faults and decisions at once.
        #[serde(with = "span")]
        report_every: Duration = Duration::from_mins(5),
        /// How often the hub asks Slurm for the nodes' states and the queue.
        #[serde(with = "span")]
        ask_slurm_every: Duration = Duration::from_secs(30),
        /// Where the hub serves /metrics, to anyone who can connect. "" turns that off.
        #[serde(deserialize_with = "address")]
        listen: String = "127.0.0.1:9465".into(),
        /// How long the archive keeps events.
        #[serde(with = "years")]
        keep_events: Duration = Duration::from_secs(5 * 31_557_600),
        /// How long the archive keeps jobs.
        #[serde(with = "years")]
        keep_jobs: Duration = Duration::from_hours(400 * 24),
        /// The power that the GPU nodes may draw together, for the dashboard and its alert.
        power_envelope_w: Option<u32> = None,
    }
}

impl Hub {
    /// How long a node may send nothing before the hub calls it silent. Two reports may be late or
    /// lost, and a node takes some seconds to make one, however often it is asked to.
    pub fn silent_after(&self) -> Duration {
        (self.report_every * 3).max(Duration::from_secs(15))
    }
}

section! {
    /// `[early_warning]`. The hub's warnings of GPUs that are heading for a limit.
    EarlyWarning {
        /// Warn of a GPU that will reach its limit within this time.
        #[serde(with = "span")]
        horizon: Duration = Duration::from_hours(14 * 24),
        /// Reserve such a GPU's node for maintenance.
        reserve: bool = false,
        /// How far ahead that reservation begins.
        #[serde(with = "span")]
        ahead: Duration = Duration::from_hours(3 * 24),
        /// How long it lasts.
        #[serde(with = "span")]
        lasts: Duration = Duration::from_hours(4),
        /// How many nodes may have one at a time.
        at_most: u32 = 2,
    }
}

section! {
    /// `[metrics]`. Metrics for node_exporter's textfile collector.
    Metrics {
        /// The file that the watcher keeps up to date.
        #[serde(deserialize_with = "textfile")]
        textfile: Option<PathBuf> = None,
        /// How often the watcher writes it.
        #[serde(with = "span")]
        every: Duration = Duration::from_mins(1),
    }
}

section! {
    /// `[kubernetes]`. What only the agent on a Kubernetes node goes by.
    Kubernetes {
        /// How often a node writes the figures so far on one of its running pods. 0 is never.
        #[serde(with = "span_or_zero")]
        progress_every: Duration = Duration::from_mins(10),
    }
}

section! {
    /// `[capacity]`. What `gpuvet report` and `gpuvet size` assume.
    Capacity {
        /// The cost of one GPU-hour, in the site's currency.
        #[serde(deserialize_with = "price")]
        gpu_hour_cost: Option<f64> = None,
        /// The memory of the GPU that MIG slices would be cut from.
        gpu_memory_gib: NonZeroU32 = nonzero(80),
    }
}

named! {
    /// How long and thorough a load test is.
    Level {
        /// Lasts `diag.quick`.
        Quick = "quick",
        /// Lasts `diag.standard`.
        Standard = "standard",
        /// Lasts `diag.long`.
        Long = "long",
    }
}

named! {
    /// What becomes of a repaired node on which a load test cannot run.
    Untested {
        /// It returns to service untested.
        Release = "release",
        /// It stays drained.
        Hold = "hold",
    }
}

named! {
    /// An action beyond draining, which a site switches on by name.
    Permit {
        /// Lower a hot GPU's power limit.
        CapPower = "cap_power",
        /// Ask a job for a checkpoint, and requeue it once that is saved.
        CheckpointRequeue = "checkpoint_requeue",
        /// Requeue a job, with or without a new checkpoint.
        Requeue = "requeue",
        /// Reset a GPU of a drained node.
        Reset = "reset",
        /// Reboot a drained node.
        Reboot = "reboot",
        /// Kill the processes that an ended job has left on its GPUs.
        KillLeftovers = "kill_leftovers",
        /// Requeue or cancel a job that uses none of its GPUs, as its `when_unused` says.
        GiveBack = "give_back",
        /// Evict a pod whose GPU has failed.
        Evict = "evict",
    }
}

named! {
    /// Which repairs are held for a window or a maintenance reservation.
    CanWait {
        /// Every repair begins at once.
        Nothing = "nothing",
        /// The repair of a part that still works waits.
        Degraded = "degraded",
        /// Every repair waits.
        Everything = "everything",
    }
}

/// The accounting field that holds a job's goodput, named as `sacct` names it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CommentField {
    /// The field that few sites use for anything else.
    SystemComment,
    /// The field that only admins can set.
    AdminComment,
    /// The field that the job's user can set too.
    Comment,
}

pub(super) fn policy<'de, D: Deserializer<'de>>(from: D) -> Result<Policy, D::Error> {
    let policy = Policy::deserialize(from)?;
    let is_valid = policy.least_restart_budget <= policy.most_restart_budget;
    let rule = "least_restart_budget cannot be above most_restart_budget";
    require(is_valid, policy, rule)
}

const fn nonzero(limit: u32) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(limit - 1)
}
