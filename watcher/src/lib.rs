//! The watcher: one small process on each node, with a thread for each of its duties.
//!
//! | Thread | What it does | When it runs |
//! |---|---|---|
//! | main | Takes messages, and restarts an outdated watcher | Always |
//! | `log_reader` | Reads the kernel log as it is written | Always |
//! | `log_follower` | Runs a pass when the kernel logs a fault | Always |
//! | `checker` | Checks the node when no hook does, and retries drains | Always |
//! | `admin_socket` | Takes admins' requests from other hosts | Always |
//! | `answer` | Waits for the child that carries one out | For each request |
//! | `slow_tools` | Reads the BMC, the disks and the InfoROM | Always |
//! | `site_check` | Runs one site check | For each of this node's |
//! | `metering` | Meters jobs, and turns ended ones into records | Always |
//! | `samples` | Hands the sampler's output to `metering` | While GPU jobs run |
//! | `shares` | Asks what part of a GPU a job has, for `metering` | As a job starts on shared GPUs |
//! | `record_sender` | Sends records to their merger | Always |
//! | `standby_updater` | Copies jobs and records to `/run` | Always |
//! | `merger` | Writes jobs' comments | Always |
//! | `missing_records` | Marks jobs whose records were all lost | Without a hub |
//! | `job_socket` | Takes marks from jobs | Always |
//! | `viewer` | Waits for the child that makes a job's live view | For each request |
//! | `checkpoint_poller` | Reads jobs' checkpoint paths | Always |
//! | `job_supervisor` | Acts on running jobs' stalls and faults | Always |
//! | `unused_jobs` | Has jobs with unused GPUs reviewed | With `notify.command` or `when_unused` |
//! | `stall` | Waits for the child that looks for a hung rank | For each stall |
//! | `hold_releaser` | Lets expedited jobs run again after a fault | Always |
//! | `leftovers` | Traces and kills leftovers, and tells jobs of a held GPU | Always |
//! | `timings_reader` | Has jobs' collective timings read | With `tools.nccl_inspector` |
//! | `repairer` | Caps power, resets GPUs, reboots and tests | Always |
//! | `evidence_keeper` | Has a hardware drain's evidence kept | Always |
//! | `notifier` | Has notices grouped, and given to the site's hook program | With `notify.command` |
//! | `notice_socket` | Takes other nodes' messages for `notifier` | With `notify.command` |
//! | `reporter` | Has the node's status made | With a hub or a metrics file |
//! | `hub_sender` | Sends the hub its posts | With a hub |
//! | `reaper` | Waits for a child from before a restart | For each such child |
//!
//! [`threads`] starts them. Each is a task in [`tasks`], but for `merger` and `missing_records`,
//! which the hub runs too, `samples`, which the GPU driver starts, `answer`, `stall` and `viewer`.
//! They reach one another only through [`channels`] and the [`job_table`].

#![forbid(unsafe_code)]

pub mod channels;
mod checkpoint_path;
mod dispatch;
mod file_version;
mod job_table;
mod main_loop;
mod tasks;
mod threads;
mod viewers;
mod watcher;

pub use file_version::Versions;
pub use watcher::Watcher;
