//! The arguments of `gpuvet job`.

use super::list;

#[derive(clap::Args)]
pub struct Arguments {
    /// As sacct shows it: 123, 123_4 or 123+1. On Kubernetes, the NAME or NAMESPACE/NAME of a Job,
    /// another owner of pods, or a pod. With none, it lists your recent jobs
    pub id: Option<String>,
    /// On Kubernetes: look in this namespace, and not in your kubeconfig's
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Show it again every few seconds, until the job ends
    #[arg(long, requires = "id", conflicts_with = "list")]
    pub watch: bool,
    #[command(flatten)]
    pub list: list::Arguments,
    /// Ask NCCL in the running job now which rank is behind. A query can crash the job
    #[arg(long, requires = "id", conflicts_with_all = ["watch", "list"])]
    pub ask_nccl: bool,
}
