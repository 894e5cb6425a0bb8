//! `gpuvet preflight`, which a prolog runs for `--gpuvet-preflight`.

use std::io;
use std::time::Instant;

use anyhow::Result;
use gpuvet_diag::local::{Purpose, Request, load_test};
use gpuvet_engine::Context;
use gpuvet_model::config::Level;
use gpuvet_model::jobs::preflight::TestOrder;

use crate::output::Output;
use crate::signals::stop_on_signal;

/// Carries out the order on standard input, and prints the outcomes for the prolog to act on.
pub fn run(context: &Context) -> Result<Output> {
    let order: TestOrder = serde_json::from_reader(io::stdin())?;
    let request = Request {
        level: Level::Quick,
        purpose: Purpose::Preflight {
            order: &order,
            deadline: Instant::now() + order.within,
        },
        dcgm_level: Some(0),
        stop: stop_on_signal()?,
        progress: &|_, _| (),
    };
    let outcomes = load_test::run(context, &request)?.outcomes;
    Output::new(serde_json::to_string(&outcomes)?, &outcomes, 0)
}
