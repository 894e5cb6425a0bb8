//! Where the API server is, and who gpuvet is to it: from a kubeconfig, or the pod's own.

mod credential;
mod exec;
mod find;
mod kubeconfig;
mod server;

pub use credential::Credential;
pub use find::{KUBECONFIG, find, is_at_hand};
pub use server::Access;
