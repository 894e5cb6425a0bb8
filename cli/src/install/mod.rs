//! Reads and changes the site's own files, for `gpuvet doctor` and `gpuvet setup`.

pub mod files;
pub mod inspect;
pub mod kubernetes;
mod load_test;
mod node;
