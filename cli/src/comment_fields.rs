//! Which of a job's fields in accounting the commands take its figures from.

use std::fs::File;
use std::path::Path;

use gpuvet_engine::Context;
use gpuvet_model::config::CommentField;
use gpuvet_model::goodput;
use gpuvet_model::messages::DEFAULT_CONFIG;

/// The site's field, or where this user has no config to read, those that no user can write.
pub fn to_read(context: &Context) -> Vec<CommentField> {
    let named = context.installation.config.as_deref();
    let has_config = File::open(named.unwrap_or(Path::new(DEFAULT_CONFIG))).is_ok();
    goodput::fields_to_read(has_config.then_some(context.config.goodput.field))
}

/// What to say under figures that were read from `fields`, if a job's owner can have written them.
pub fn caveat(fields: &[CommentField]) -> Option<String> {
    let text = "These figures are from the job's Comment, which its owner can edit.";
    fields.contains(&CommentField::Comment).then(|| text.into())
}
