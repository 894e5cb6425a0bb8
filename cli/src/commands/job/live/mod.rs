//! What a running job is doing now.

mod json;
mod reach;
mod step;
mod text;
mod untrusted;
mod viewer;

pub use json::LiveJson;
pub use step::relay;
pub use text::render;
pub use viewer::Viewer;
