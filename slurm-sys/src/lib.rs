//! Raw Slurm. This crate links no library: the helper links libslurm, and the plugin uses its host's.

#![allow(unsafe_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
