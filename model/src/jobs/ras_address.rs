//! Where NCCL's RAS listens in a job that starts beside another.
//!
//! All jobs would otherwise ask for `localhost:28028`. Those of one user would then share it, and
//! answer for one another, and another user's could not be asked at all.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};

use crate::live::nccl::listener::USUAL_PORT;
use crate::types::id::JobId;

/// The variable that NCCL reads.
pub const VARIABLE: &str = "NCCL_RAS_ADDR";
/// Has the same value if gpuvet has set that. Both pass on to steps on other nodes, and to jobs
/// that are submitted from this one.
pub const GIVEN_VARIABLE: &str = "GPUVET_NCCL_RAS_ADDR";

/// The addresses of jobs begin here, clear of those that hosts use.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 0);
const ADDRESSES: u32 = 1 << 23;

/// The job's own address. It is a loopback address and not a port, since no other program has
/// those, and there are enough for each job to have one by its id.
pub fn of(job: JobId) -> SocketAddrV4 {
    let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + job.0 % ADDRESSES);
    SocketAddrV4::new(address, USUAL_PORT)
}

/// The file by which a prolog tells the plugin to give the job that address.
pub fn request_file(directory: &Path, job: JobId) -> PathBuf {
    directory.join(format!("job-{job}.own-ras-address"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_has_a_loopback_address_of_its_own() {
        for (job, expected) in [
            (7, "127.64.0.7:28028"),
            (65_543, "127.65.0.7:28028"),
            (u32::MAX, "127.191.255.255:28028"),
        ] {
            assert_eq!(of(JobId(job)).to_string(), expected);
        }
    }
}
