//! Changes the node's health outside a pass.

use std::time::Instant;

use anyhow::{Context as _, Result, bail, ensure};
use gpuvet_model::health::node_health::NodeHealth;
use gpuvet_node::store::Durability;

use super::{LoadedState, Turn, load};
use crate::{Context, outbox};

/// Makes a change, which the next pass acts on.
pub fn update<T>(
    context: &Context,
    change: impl FnOnce(&mut NodeHealth) -> Result<T>,
) -> Result<T> {
    update_with(context, change, LoadedState::save)
}

/// As [`update`], but fails where a reboot would undo the change, as with a full disk.
pub fn update_durably<T>(
    context: &Context,
    change: impl FnOnce(&mut NodeHealth) -> Result<T>,
) -> Result<T> {
    update_with(context, change, LoadedState::commit)
}

/// As [`update`], but also while the store cannot be read. It takes in the silences and the
/// pause once it can.
pub(crate) fn update_silences<T>(
    context: &Context,
    change: impl FnOnce(&mut NodeHealth) -> Result<T>,
) -> Result<T> {
    let (_turn, mut loaded) = load_for_update(context)?;
    let outcome = change(&mut loaded.health)?;
    loaded.save(context, Durability::Flushed)?;
    Ok(outcome)
}

fn update_with<T>(
    context: &Context,
    change: impl FnOnce(&mut NodeHealth) -> Result<T>,
    save: fn(&LoadedState, &Context, Durability) -> Result<()>,
) -> Result<T> {
    let (_turn, mut loaded) = load_for_update(context)?;
    if let Some(why) = &loaded.incomplete {
        bail!("{why}");
    }
    let before = loaded.health.clone();
    let outcome = change(&mut loaded.health)?;
    outbox::post_changes(context, &before, &loaded.health);
    save(&loaded, context, Durability::Flushed)?;
    Ok(outcome)
}

fn load_for_update(context: &Context) -> Result<(Turn, LoadedState)> {
    ensure!(
        context.can_write_runtime(),
        "cannot write to {}; are you root?",
        context.config.paths.runtime.display()
    );
    let scheduler = context.installation.scheduler.title();
    let turn = Turn::take(context, Instant::now() + context.config.probe.timeout)?
        .with_context(|| format!("a check is still waiting for {scheduler}; try again"))?;
    Ok((turn, load(context)))
}
