//! Where the API server is, and who gpuvet is to it: from a kubeconfig, or the pod's own.

mod credential;
mod exec;
mod find;
mod kubeconfig;
mod proxy;
mod server;
mod server_name;

pub use credential::Credential;
pub use find::{Choice, KUBECONFIG, choose, find, is_at_hand};
pub use server::Access;
