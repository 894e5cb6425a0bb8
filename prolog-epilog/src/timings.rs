//! What `gpuvet-step` prints for `--gpuvet-nccl-timings`. The plugin sets each `NAME=VALUE` for the
//! step, and passes each line that begins with `gpuvet:` on to the user.

use gpuvet_engine::Context;
use gpuvet_engine::timings::step::{self, Setup};
use gpuvet_model::timings::inspector::BATCH_JOB;
use gpuvet_model::types::id::JobId;

/// Sets Inspector up for a step with this `environment`. What is true of all nodes is said only by
/// the step's first.
pub fn begin(context: &Context, job: JobId, environment: &[(String, String)], is_first: bool) {
    let (place, why) = match step::begin(context, job, environment) {
        Ok(Setup::Variables(variables)) => {
            for (name, value) in variables {
                println!("{name}={value}");
            }
            return;
        }
        Err(error) => (format!(" on {}", context.node()), format!("{error:#}")),
        Ok(Setup::NoGpus) => return,
        Ok(_) if !is_first => return,
        Ok(Setup::NoInspector) if is_within_script(job, environment) => return,
        Ok(Setup::NoInspector) => (String::new(), "this site has no NCCL Inspector".into()),
        Ok(Setup::UsersOwn(name)) => (String::new(), format!("you have set {name} yourself")),
    };
    println!("gpuvet: no NCCL timings{place}, since {why}. The job runs on without them.");
}

fn is_within_script(job: JobId, environment: &[(String, String)]) -> bool {
    environment.contains(&(BATCH_JOB.into(), job.to_string()))
}

/// Prints the job's collectives so far, and its late rank.
pub fn summary(context: &Context, job: JobId) {
    match step::summary(context, job) {
        Ok(lines) => lines.iter().for_each(|line| println!("gpuvet: {line}")),
        Err(error) => println!("gpuvet: no summary of NCCL timings: {error:#}"),
    }
}
