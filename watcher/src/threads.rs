//! Starts the watcher's threads.

use anyhow::Result;
use gpuvet_engine::Context;
use gpuvet_engine::comments::merger::Merger;
use gpuvet_engine::comments::missing_records::MissingRecords;
use gpuvet_engine::timings::spool;
use gpuvet_os::task::{self, Task, Wakeup};
use tracing::error;

use crate::channels::Channels;
use crate::job_table::JobTable;
use crate::tasks::admin_socket::AdminSocket;
use crate::tasks::checker::Checker;
use crate::tasks::checkpoint_poller::CheckpointPoller;
use crate::tasks::evidence_keeper::EvidenceKeeper;
use crate::tasks::hold_releaser::HoldReleaser;
use crate::tasks::hub_sender::HubSender;
use crate::tasks::job_socket::JobSocket;
use crate::tasks::job_supervisor::JobSupervisor;
use crate::tasks::leftovers::Leftovers;
use crate::tasks::log_follower::LogFollower;
use crate::tasks::log_reader::LogReader;
use crate::tasks::metering::Metering;
use crate::tasks::notice_socket::NoticeSocket;
use crate::tasks::notifier::Notifier;
use crate::tasks::reaper::Reaper;
use crate::tasks::record_sender::RecordSender;
use crate::tasks::repairer::Repairer;
use crate::tasks::reporter::Reporter;
use crate::tasks::site_check::SiteCheckRunner;
use crate::tasks::slow_tools::SlowTools;
use crate::tasks::standby_updater::StandbyUpdater;
use crate::tasks::timings_reader::TimingsReader;
use crate::tasks::unused_jobs::UnusedJobs;

/// Starts every thread that the config calls for.
pub fn start(context: &'static Context, channels: &'static Channels) -> Result<()> {
    for reaper in Reaper::for_inherited_children() {
        spawn_unwoken("reaper", Box::new(reaper))?;
    }
    start_node_tasks(context, channels)?;
    start_job_tasks(context, channels)?;
    start_reporting_tasks(context, channels)
}

fn start_node_tasks(context: &'static Context, channels: &'static Channels) -> Result<()> {
    spawn_unwoken("log_reader", Box::new(LogReader::new(context, channels)))?;

    match AdminSocket::listen(context, channels) {
        Ok(admin_socket) => spawn_unwoken("admin_socket", Box::new(admin_socket))?,
        Err(error) => error!("admins cannot reach this node from other hosts: {error:#}"),
    }

    let log_follower = Box::new(LogFollower::new(context, channels));
    task::spawn("log_follower", log_follower, &channels.log_follower)?;

    let checker = Checker::new(context, channels);
    task::spawn("checker", Box::new(checker), &channels.checker)?;

    let slow_tools = SlowTools::new(context, channels);
    spawn_unwoken("slow_tools", Box::new(slow_tools))?;

    for check in &context.config.site_check {
        let runner = Box::new(SiteCheckRunner::new(context, channels, check));
        task::spawn("site_check", runner, &channels.wakeup_after_hooks())?;
    }

    let keeper = Box::new(EvidenceKeeper::new(context, channels));
    task::spawn("evidence_keeper", keeper, &channels.evidence_keeper)?;

    let repairer = Repairer::new(context, channels);
    task::spawn("repairer", Box::new(repairer), channels.repairer.wakeup())
}

fn start_job_tasks(context: &'static Context, channels: &'static Channels) -> Result<()> {
    let job_table: &JobTable = Box::leak(Box::default());

    let metering = Metering::new(context, channels, job_table);
    task::spawn("metering", Box::new(metering), channels.metering.wakeup())?;

    let sender = RecordSender::new(context, channels);
    task::spawn("record_sender", Box::new(sender), &channels.record_sender)?;

    let updater = Box::new(StandbyUpdater::new(context));
    task::spawn("standby_updater", updater, &channels.standby_updater)?;

    let merger = Merger::new(context, channels.merger.clone(), None);
    task::spawn("merger", Box::new(merger), channels.merger.wakeup())?;

    if context.config.hub.node.is_none() {
        let this_node = Box::new(|| vec![context.node().to_owned()]);
        let missing_records = MissingRecords::new(context, this_node);
        spawn_unwoken("missing_records", Box::new(missing_records))?;
    }

    let poller = Box::new(CheckpointPoller::new(context, job_table));
    task::spawn("checkpoint_poller", poller, &channels.checkpoint_poller)?;

    let supervisor = Box::new(JobSupervisor::new(context, channels, job_table));
    let wakeup = channels.job_supervisor.wakeup();
    task::spawn("job_supervisor", supervisor, wakeup)?;

    if context.config.review_unused_after().is_some() {
        let unused_jobs = Box::new(UnusedJobs::new(context, channels));
        task::spawn("unused_jobs", unused_jobs, channels.unused_jobs.wakeup())?;
    }

    let releaser = Box::new(HoldReleaser::new(context));
    task::spawn("hold_releaser", releaser, &channels.wakeup_after_hooks())?;

    let leftovers = Box::new(Leftovers::new(context, channels));
    task::spawn("leftovers", leftovers, &channels.leftovers)?;

    if context.config.tools.nccl_inspector.is_some() || spool::path(context).exists() {
        let reader = Box::new(TimingsReader::new(context));
        task::spawn("timings_reader", reader, &channels.wakeup_after_hooks())?;
    }

    match JobSocket::listen(context, channels, job_table) {
        Ok(job_socket) => spawn_unwoken("job_socket", Box::new(job_socket))?,
        Err(error) => error!("jobs cannot mark their progress: {error:#}"),
    }
    Ok(())
}

fn start_reporting_tasks(context: &'static Context, channels: &'static Channels) -> Result<()> {
    let config = &context.config;
    if !config.notify.command.is_empty() {
        // It listens first, since the notifier's first step may be answered.
        match NoticeSocket::listen(context, channels) {
            Ok(socket) => spawn_unwoken("notice_socket", Box::new(socket))?,
            Err(error) => error!("this node's events cannot be grouped: {error:#}"),
        }
        let notifier = Notifier::new(context, channels);
        task::spawn("notifier", Box::new(notifier), channels.notifier.wakeup())?;
    }
    if config.hub.node.is_some() || config.metrics.textfile.is_some() {
        spawn_unwoken("reporter", Box::new(Reporter::new(context, channels)))?;
    }
    if let Some(hub) = &config.hub.node {
        let sender = HubSender::new(context, hub);
        task::spawn("hub_sender", Box::new(sender), &channels.hub_sender)?;
    }
    Ok(())
}

/// Starts a task that keeps its own time, and that nothing can wake.
fn spawn_unwoken(name: &str, task: Box<dyn Task>) -> Result<()> {
    task::spawn(name, task, &Wakeup::default())
}
