//! Kubernetes in memory, and the agent's process that calls it with gpuvet's real client.

mod api_server;
mod node_object;
mod process;

pub use api_server::ApiServer;
pub use node_object::NodeObject;
pub use process::Process;
