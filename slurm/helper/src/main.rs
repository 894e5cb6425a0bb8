//! Answers [`Request`]s from standard input through libslurm, until its client leaves or kills it.

mod accounting;
#[allow(unsafe_code)]
mod ffi;
mod nodes;

use std::io::{self, BufRead, Write};
use std::process::ExitCode;

use accounting::Accounting;
use ffi::Slurm;
use gpuvet_scheduler::Result;
use gpuvet_slurm::fanout;
use gpuvet_slurm::protocol::{self, Request};
use serde::Serialize;

fn main() -> io::Result<ExitCode> {
    let slurm = match Slurm::init() {
        Ok(slurm) => slurm,
        Err(why) => {
            eprintln!("{why}");
            return Ok(ExitCode::FAILURE);
        }
    };
    let mut accounting = Accounting::new(&slurm);
    for line in io::stdin().lock().lines() {
        serve(serde_json::from_str(&line?)?, &slurm, &mut accounting)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(request: Request, slurm: &Slurm, accounting: &mut Accounting) -> io::Result<()> {
    match request {
        Request::Ready => answer(Ok(())),

        Request::NodeState { node } => answer(slurm.node(&node)),
        Request::Nodes => answer(nodes::all(slurm)),
        Request::SlurmUser => answer(Ok(slurm.own_user())),
        Request::Drain { node, reason } => answer(slurm.drain(&node, &reason)),
        Request::Undrain { node } => answer(slurm.undrain(&node)),
        Request::Resume { node } => answer(slurm.resume(&node)),
        Request::Comment { node, comment } => answer(slurm.set_comment(&node, &comment)),
        Request::Extra { node, extra } => answer(slurm.set_extra(&node, &extra)),
        Request::Fleet { node } => answer(nodes::budget_usage(slurm, &node)),
        Request::RespondingNodes => answer(nodes::responding(slurm)),
        Request::GpuNodes => answer(nodes::with_gpus(slurm)),
        Request::ControllerStart => answer(slurm.controller_start()),
        Request::Maintenance { node } => answer(nodes::maintenance(slurm, &node)),

        Request::RunningJob { job } => answer(slurm.running_job(job)),
        Request::JobStatus { job } => answer(slurm.job_status(job)),
        Request::GpuShares { job, node } => answer(slurm.gpu_shares(job, &node)),
        Request::Room { job, trouble } => answer(nodes::restart_capacity(slurm, &job, &trouble)),
        Request::Tell { job, text } => answer(slurm.notify(job, &text)),
        Request::Signal { job, signal } => answer(slurm.signal(job, signal)),
        Request::Requeue { job, hold } => answer(slurm.requeue(job, hold)),
        Request::Cancel { job } => answer(slurm.cancel(job)),

        Request::History {
            job,
            array_task,
            fields,
        } => answer(accounting.history(job, array_task, &fields)),
        Request::JobList(query) => answer(accounting.job_list(&query)),
        Request::Attempts { job, field } => answer(accounting.attempts(job, field)),
        Request::Unrecorded {
            known,
            since,
            from,
            field,
        } => answer(accounting.unrecorded(&known, since, from, field)),
        Request::WriteComment {
            attempt,
            field,
            text,
        } => answer(accounting.write_comment(&attempt, field, &text)),

        Request::Forward {
            nodes,
            socket,
            message,
        } => answer(slurm.forward(&nodes, &socket, &message)),
        Request::ForwardToEach {
            nodes,
            has_dynamic,
            socket,
            message,
            timeout,
        } => {
            if has_dynamic {
                nodes::look_up_addresses(slurm, &nodes, &socket);
            }
            let slurm = slurm.clone();
            let deliver = move |node: &str| slurm.deliver(node, &socket, &message);
            answer(Ok(fanout::to_each(&nodes, deliver, timeout)))
        }
    }
}

fn answer(result: Result<impl Serialize>) -> io::Result<()> {
    // One write, so that libslurm's messages cannot split it.
    io::stdout().write_all(protocol::encode(result)?.as_bytes())
}
