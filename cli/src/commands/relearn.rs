//! `gpuvet relearn`.

use anyhow::Result;
use gpuvet_engine::{Context, admin};
use serde_json::json;

use crate::output::Output;

/// Has the node forget its baselines.
pub fn run(context: &Context) -> Result<Output> {
    admin::relearn(context)?;
    let text = format!(
        "The next check takes the hardware as it is for what it should be.\n\
         A node that is drained for service still needs your {}.",
        context.installation.scheduler.resume_verb()
    );
    Output::new(text, &json!({}), 0)
}
