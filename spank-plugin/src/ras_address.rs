//! Gives a job that shares its node an address of its own for NCCL's RAS.

use gpuvet_model::config::Paths;
use gpuvet_model::jobs::ras_address::{self, GIVEN_VARIABLE, VARIABLE};
use gpuvet_model::messages::JOBS_DIRECTORY;
use gpuvet_model::types::id::JobId;

use crate::Result;
use crate::environment::Environment;

/// Sets the address if the prolog has asked for that, unless the user has chosen one. Any other job
/// keeps NCCL's default, at which a plain `ncclras` finds it.
pub fn set(environment: &impl Environment, job: JobId) -> Result<()> {
    let inherited = environment.get(VARIABLE)?;
    if inherited.is_some() && inherited != environment.get(GIVEN_VARIABLE)? {
        return Ok(());
    }

    let is_asked_for = [Paths::default().runtime, JOBS_DIRECTORY.into()]
        .iter()
        .any(|directory| ras_address::request_file(directory, job).exists());
    for variable in [VARIABLE, GIVEN_VARIABLE] {
        if is_asked_for {
            environment.set(variable, &ras_address::of(job).to_string())?;
        } else {
            environment.unset(variable)?;
        }
    }
    Ok(())
}
