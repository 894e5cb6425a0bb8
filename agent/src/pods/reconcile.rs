//! Tells which pods have begun and ended, from what the kubelet and the API server say.
//!
//! The kubelet knows a pod's GPUs but not its uid, and the API server the reverse. Either may be
//! away, or ahead of the other.

use std::time::Duration;

use gpuvet_kube::kubelet::Holder;
use gpuvet_kube::objects::pod::Pod;
use gpuvet_kube::pods::attempts::PodAttempt;
use gpuvet_kube::pods::{PodEntry, Pods};
use gpuvet_model::goodput::Ending;
use gpuvet_model::types::time::Moment;

use super::messages::{Noticed, PodEvent};
use super::view::View;

/// The kubelet takes a moment to see a container's end, and to note a pod's start.
const KUBELET_LAG: Duration = Duration::from_secs(5);
/// Until then, its name is still needed for the log, and its ending as proof of a fault.
const KEEP_WRITTEN: Duration = Duration::from_mins(10);
/// As long as its record is.
const KEEP_UNWRITTEN: Duration = Duration::from_hours(30 * 24);

/// Whether the table has every pod that may have a GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Coverage {
    Complete,
    /// It has all that the API server has told of, but that does not answer now.
    Unconfirmed,
    #[default]
    Incomplete,
}

/// All that has been read in one round.
pub struct Seen<'a> {
    /// `None` if the kubelet does not answer.
    pub holders: Option<&'a [Holder]>,
    pub view: &'a View,
    pub now: &'a Moment,
}

impl Seen<'_> {
    /// Brings the table up to date, and returns what has happened.
    pub fn reconcile(&self, pods: &mut Pods) -> Vec<PodEvent> {
        let mut events = Vec::new();
        for place in 0..pods.entries.len() {
            let (earlier, rest) = pods.entries.split_at_mut(place);
            self.identify(&mut rest[0], earlier);
            events.extend(self.follow(&mut rest[0]));
        }
        for holder in self.holders.unwrap_or_default() {
            if let Some(entry) = self.new_entry(holder, pods) {
                events.push(PodEvent::Started(pods.add(entry)));
            }
        }
        let running: Vec<String> = pods
            .running()
            .flat_map(PodEntry::uid)
            .map(Into::into)
            .collect();
        for entry in &mut pods.entries {
            self.settle(entry, &running);
        }
        pods.entries.retain(|entry| !self.has_expired(entry));
        events
    }

    /// Whether the table has every pod that may have a GPU.
    pub fn coverage(&self, pods: &Pods) -> Coverage {
        let mut unfinished = self.view.present().filter(|pod| !pod.has_finished());
        if !unfinished.all(|pod| self.knows_gpus_of(pod, pods)) {
            Coverage::Incomplete
        } else if self.view.is_current() {
            Coverage::Complete
        } else {
            Coverage::Unconfirmed
        }
    }

    fn knows_gpus_of(&self, pod: &Pod, pods: &Pods) -> bool {
        if pod.may_be_initializing_on_a_device() {
            return false;
        }
        let requested = pod.requested_gpus() as usize;
        let mut running = pods.running();
        match running.find(|entry| entry.uid() == Some(&pod.metadata.uid)) {
            Some(entry) => entry.devices.len() >= requested,
            None if requested > 0 || self.holders.is_none() => false,
            None => !pod.has_claims() || self.namesakes(pod).any(|it| it.gpus.is_empty()),
        }
    }

    /// Finds the uid of a pod of which only the kubelet has told.
    fn identify(&self, entry: &mut PodEntry, earlier: &[PodEntry]) {
        if entry.identity.is_some() || !self.view.is_current() {
            return;
        }
        let was_there = |pod: &&Pod| {
            let admitted = pod
                .admitted()
                .filter(|at| at.since(entry.found) <= KUBELET_LAG);
            let is_over = pod
                .finished()
                .is_some_and(|at| entry.found.since(at) > KUBELET_LAG);
            is_named(pod, &entry.namespace, &entry.name) && admitted.is_some() && !is_over
        };
        let Some(pod) = self.view.all().find(was_there) else {
            return;
        };
        entry.identity = Some(pod.identity());

        // A pod that has outlasted a reboot has had its earlier time counted.
        let in_table = earlier.iter().filter(|other| other.uid() == entry.uid());
        let on_pod = PodAttempt::all_of(pod).into_iter();
        let ends = on_pod.filter_map(|attempt| attempt.ending.map(|_| attempt.end));
        let counted_until = ends.chain(in_table.filter_map(|other| other.end)).max();
        let start = pod.admitted().max(counted_until).unwrap_or(entry.found);
        entry.start = start.min(entry.found);
    }

    fn follow(&self, entry: &mut PodEntry) -> Option<PodEvent> {
        let is_of_this_boot = entry.boot == self.now.boot;
        let is_listed = self
            .holders
            .map(|all| all.iter().any(|it| holds(entry, it)));
        let may_be_listed = is_of_this_boot && (entry.is_listed || entry.is_running());
        entry.is_listed = may_be_listed && is_listed.unwrap_or(entry.is_listed);
        if !entry.is_running() {
            return None;
        }

        let pod = self.pod_of(entry);
        let is_deleted = self.view.is_current() && pod.is_some() && !self.is_present(entry);
        entry.is_ending |= is_deleted || pod.is_some_and(Pod::is_ending);
        let has_ended = match is_listed {
            _ if !is_of_this_boot || pod.is_some_and(Pod::has_finished) => true,
            Some(true) => self.has_been_replaced(entry),
            // A kubelet that has just restarted lists nothing.
            Some(false) => !self.view.is_current() || !self.is_present(entry),
            None => self.view.is_current() && !self.is_present(entry),
        };
        if !has_ended {
            return None;
        }

        entry.end = Some(self.now.wall);
        let finished = pod.and_then(Pod::finished);
        let noticed = match pod.map(Pod::ending) {
            _ if finished.is_none_or(|at| self.now.wall.since(at) <= KUBELET_LAG) => {
                Noticed::AtOnce
            }
            Some(Ending::Completed) => Noticed::LateAfterSuccess,
            _ => Noticed::Late,
        };
        Some(PodEvent::Ended(entry.job, noticed))
    }

    /// Whether what the kubelet lists under its name is a later pod, on the same GPU.
    fn has_been_replaced(&self, entry: &PodEntry) -> bool {
        let successor = self.present_pod(&entry.namespace, &entry.name);
        successor.is_some_and(|pod| {
            let is_another = entry.uid().is_some_and(|uid| uid != pod.metadata.uid);
            is_another && pod.admitted().is_some() && self.namesakes(pod).count() == 1
        })
    }

    fn new_entry(&self, holder: &Holder, pods: &Pods) -> Option<PodEntry> {
        if holder.gpus.is_empty() || pods.running().any(|entry| holds(entry, holder)) {
            return None;
        }
        let mut ended = pods.entries.iter();
        let may_be_stale = ended.any(|entry| entry.is_listed && holds(entry, holder));
        let is_new = match self.present_pod(&holder.namespace, &holder.name) {
            Some(pod) if self.view.is_current() => {
                let is_known = pods.running().any(|it| it.uid() == Some(&pod.metadata.uid));
                let is_anothers = may_be_stale && self.namesakes(pod).count() > 1;
                pod.admitted().is_some() && !pod.has_finished() && !is_known && !is_anothers
            }
            _ => !may_be_stale,
        };
        if !is_new {
            return None;
        }

        let mut entry = PodEntry {
            namespace: holder.namespace.clone(),
            name: holder.name.clone(),
            devices: holder.gpus.clone(),
            boot: self.now.boot.clone(),
            start: self.now.wall,
            found: self.now.wall,
            is_listed: true,
            ..PodEntry::default()
        };
        self.identify(&mut entry, &pods.entries);
        Some(entry)
    }

    /// Notes how a pod has ended, once the API server has no more to say of that. `running` are the
    /// uids of the pods that run.
    fn settle(&self, entry: &mut PodEntry, running: &[String]) {
        let (Some(end), None) = (entry.end, entry.ending) else {
            return;
        };
        let pod = self.pod_of(entry);
        let has_rebooted = entry.boot != self.now.boot;
        let runs_again = running.iter().any(|uid| entry.uid() == Some(uid));
        let is_final = has_rebooted || runs_again || !self.is_present(entry);
        let is_known = pod.is_some_and(Pod::has_finished) || (self.view.is_current() && is_final);
        if !is_known {
            return;
        }

        entry.ending = Some(match pod.map_or(Ending::Cancelled, Pod::ending) {
            Ending::Failed | Ending::Cancelled if has_rebooted => Ending::NodeFail,
            ending => ending,
        });
        let finished = pod.and_then(Pod::finished);
        entry.end = Some(finished.map_or(end, |at| at.max(entry.found).min(end)));
    }

    fn has_expired(&self, entry: &PodEntry) -> bool {
        let keep_for = match entry.comment.is_empty() {
            true => KEEP_UNWRITTEN,
            false => KEEP_WRITTEN,
        };
        !entry.is_listed
            && entry
                .end
                .is_some_and(|end| self.now.wall.since(end) > keep_for)
    }

    fn pod_of(&self, entry: &PodEntry) -> Option<&Pod> {
        self.view.find(entry.uid()?)
    }

    fn is_present(&self, entry: &PodEntry) -> bool {
        entry.uid().is_some_and(|uid| self.view.has(uid))
    }

    fn present_pod(&self, namespace: &str, name: &str) -> Option<&Pod> {
        self.view
            .present()
            .find(|pod| is_named(pod, namespace, name))
    }

    /// A pod that was deleted by force can be listed beside the next of its name.
    fn namesakes(&self, pod: &Pod) -> impl Iterator<Item = &Holder> {
        let holders = self.holders.unwrap_or_default().iter();
        holders.filter(move |holder| is_named(pod, &holder.namespace, &holder.name))
    }
}

fn is_named(pod: &Pod, namespace: &str, name: &str) -> bool {
    pod.metadata.namespace == namespace && pod.metadata.name == name
}

fn holds(entry: &PodEntry, holder: &Holder) -> bool {
    let shares_a_gpu = entry.devices.iter().any(|gpu| holder.gpus.contains(gpu));
    entry.namespace == holder.namespace && entry.name == holder.name && shares_a_gpu
}
