//! Calls to slurmctld and to other nodes' slurmd.

use std::ptr;

use gpuvet_model::budget::{Drained, Fleet};
use gpuvet_model::policy::NodeState;
use gpuvet_model::time::UnixTime;
use slurm_sys as sys;

use super::{Slurm, c_string, check, errno, text};
use crate::Result;

impl Slurm {
    pub fn node_state(&self, node: &str) -> Result<NodeState> {
        let name = c_string(node)?;
        let mut answer = ptr::null_mut();
        // SAFETY: the name is only read; on success `answer` is ours until we free it, and nothing borrowed outlives it.
        let found = unsafe {
            let code = sys::slurm_load_node_single(&mut answer, name.as_ptr().cast_mut(), sys::GPUVET_SHOW_ALL as u16);
            check("asking slurmctld for the node", code)?;
            let record =
                answer.as_ref().filter(|answer| answer.record_count > 0).and_then(|answer| answer.node_array.as_ref());
            let found = record
                .filter(|record| text(record.name) == node)
                .map(|record| (record.node_state, text(record.reason), text(record.comment)));
            sys::slurm_free_node_info_msg(answer);
            found
        };
        let (state, reason, comment) = found.ok_or_else(|| format!("slurmctld knows no node {node}"))?;
        let has = |flags: u32| state & flags != 0;
        Ok(NodeState {
            drained: has(sys::GPUVET_NODE_STATE_DRAIN),
            down: state & sys::GPUVET_NODE_STATE_BASE == sys::NODE_STATE_DOWN || has(sys::GPUVET_NODE_STATE_FAIL),
            rebooting: has(sys::GPUVET_NODE_STATE_REBOOT_REQUESTED | sys::GPUVET_NODE_STATE_REBOOT_ISSUED),
            invalid: has(sys::GPUVET_NODE_STATE_INVALID_REG),
            reason,
            comment,
        })
    }

    pub fn fleet(&self) -> Result<Fleet> {
        let (mut answer, mut fleet) = (ptr::null_mut(), Fleet::default());
        // SAFETY: on success `answer` holds `record_count` nodes, and is ours until we free it.
        unsafe {
            check("asking slurmctld for all nodes", sys::slurm_load_node(0, &mut answer, sys::GPUVET_SHOW_ALL as u16))?;
            let nodes = answer
                .as_ref()
                .into_iter()
                .flat_map(|answer| (0..answer.record_count as usize).map(|index| &*answer.node_array.add(index)));
            for node in nodes {
                fleet.gpu_nodes += u32::from(text(node.gres).split(',').any(|gres| gres.starts_with("gpu:")));
                if node.node_state & sys::GPUVET_NODE_STATE_DRAIN != 0 {
                    let since = UnixTime::from_secs(node.reason_time.cast_unsigned());
                    fleet.drained.push(Drained { node: text(node.name), reason: text(node.reason), since });
                }
            }
            sys::slurm_free_node_info_msg(answer);
        }
        Ok(fleet)
    }

    pub fn controller_start(&self) -> Result<UnixTime> {
        let mut answer = ptr::null_mut();
        // SAFETY: on success `answer` is ours until we free it.
        unsafe {
            check("asking slurmctld when it started", sys::slurm_load_ctl_conf(0, &mut answer))?;
            let started = answer.as_ref().map_or(0, |config| config.boot_time);
            sys::gpuvet_free_conf(answer);
            Ok(UnixTime::from_secs(started.cast_unsigned()))
        }
    }

    pub fn drain(&self, node: &str, reason: &str) -> Result<()> {
        let reason = c_string(reason)?;
        self.update(node, |message| {
            (message.node_state, message.reason) = (sys::GPUVET_NODE_STATE_DRAIN, reason.as_ptr().cast_mut());
        })
    }

    /// Not RESUME, which would also lift DOWN and cancel a reboot.
    pub fn undrain(&self, node: &str) -> Result<()> {
        self.update(node, |message| message.node_state = sys::GPUVET_NODE_STATE_UNDRAIN)
    }

    pub fn set_comment(&self, node: &str, comment: &str) -> Result<()> {
        let comment = c_string(comment)?;
        self.update(node, |message| message.comment = comment.as_ptr().cast_mut())
    }

    fn update(&self, node: &str, fill: impl FnOnce(&mut sys::update_node_msg_t)) -> Result<()> {
        let node = c_string(node)?;
        let mut message = sys::update_node_msg_t::default();
        // SAFETY: `message` is a valid struct to write to.
        unsafe { sys::slurm_init_update_node_msg(&mut message) };
        message.node_names = node.as_ptr().cast_mut();
        fill(&mut message);
        // SAFETY: the name, and the strings that the callers above put in, outlive the call, which only reads them.
        check("updating the node", unsafe { sys::slurm_update_node(&mut message) })
    }

    pub fn running_since(&self, job: u32) -> Result<Option<UnixTime>> {
        let holds_nodes = |state: u32| {
            matches!(state & sys::GPUVET_JOB_STATE_BASE, sys::JOB_RUNNING | sys::JOB_SUSPENDED)
                || state & sys::GPUVET_JOB_COMPLETING != 0
        };
        let mut answer = ptr::null_mut();
        // SAFETY: on success `answer` holds `record_count` jobs, and is ours until we free it.
        unsafe {
            let code = sys::gpuvet_load_job(&mut answer, job);
            if code != 0 && [code, errno()].contains(&sys::GPUVET_ESLURM_INVALID_JOB_ID.cast_signed()) {
                return Ok(None);
            }
            check("asking slurmctld for the job", code)?;
            let mut jobs = answer
                .as_ref()
                .into_iter()
                .flat_map(|answer| (0..answer.record_count as usize).map(|index| &*answer.job_array.add(index)));
            let found = jobs.find(|info| sys::gpuvet_job_id(*info) == job && holds_nodes(info.job_state));
            let since = found.map(|info| UnixTime::from_secs(info.start_time.cast_unsigned()));
            sys::slurm_free_job_info_msg(answer);
            Ok(since)
        }
    }

    pub fn forward(&self, nodes: &str, socket: &str, message: &str) -> Result<()> {
        let (names, socket) = (c_string(nodes)?, c_string(socket)?);
        let length = u32::try_from(message.len()).map_err(|error| error.to_string())?;
        // SAFETY: Slurm may replace the node list, so it comes from Slurm's allocator and goes back to it.
        // The socket's name and `length` bytes of the message are only read.
        let code = unsafe {
            let mut list = sys::slurm_xstrdup(names.as_ptr());
            let code = sys::slurm_forward_data(&mut list, socket.as_ptr().cast_mut(), length, message.as_ptr().cast());
            sys::slurm_xfree((&raw mut list).cast());
            code
        };
        check(&format!("sending to {nodes}"), code)
    }
}
