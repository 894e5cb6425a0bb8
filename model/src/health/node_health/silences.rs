//! The node's silences, and how they are merged with a copy from elsewhere.
//!
//! The node and the scheduler's copy each take in what the other has. So a silence ends only by its
//! time or by a record of its removal, and never because one side has lost it.

use super::NodeHealth;
use crate::checks::Finding;
use crate::health::scheduler_copy::SchedulerCopy;
use crate::health::silence::{EndedSilence, Silence};
use crate::types::id::{GpuRef, GpuUuid};
use crate::types::time::{Moment, UnixTime};

impl NodeHealth {
    /// Ends the silence with this number. Returns false if there is none.
    pub fn remove_silence(&mut self, id: u32) -> bool {
        let Some(place) = self.silences.iter().position(|silence| silence.id == id) else {
            return false;
        };
        self.removed_silences.push(self.silences.remove(place));
        true
    }

    /// Ends a silence that an admin has removed from another host, even if it has yet to arrive.
    pub fn end_silence(&mut self, ended: EndedSilence) {
        let removed = self.silences.extract_if(.., |it| ended.is_of(it));
        self.removed_silences.extend(removed);

        let to_come = Silence {
            id: ended.id,
            until: ended.until,
            ..Silence::default()
        };
        if to_come.is_for_cluster() && !self.has_removed(&to_come) {
            self.removed_silences.push(to_come);
        }
    }

    /// Takes in what the scheduler's copy has and this node lacks: because it was down, or has
    /// forgotten it as a diskless one does at each boot.
    pub fn restore_silences(&mut self, copy: &SchedulerCopy, now: &Moment) {
        if !self.has_missed_silences(copy, now.wall) {
            return;
        }
        for &ended in &copy.ended_silences {
            self.end_silence(ended);
        }
        for silence in &copy.silences {
            self.take_silence(silence);
        }
        self.apply_silences(now);
    }

    /// Whether the copy has a silence, or the end of one, that this node has not heard of.
    pub fn has_missed_silences(&self, copy: &SchedulerCopy, now: UnixTime) -> bool {
        let is_new = |silence: &Silence| silence.until > now && !self.knows(silence);
        copy.silences.iter().any(is_new) || self.silences.iter().any(|it| copy.has_ended(it))
    }

    /// Gives the copy what it lacks, and takes out what has ended. A copy that has all is left as
    /// it is, order and all, so that a command for many nodes does not make each write its own.
    pub fn copy_silences(&self, copy: &mut SchedulerCopy, now: UnixTime) {
        for own in &self.silences {
            match copy.silences.iter_mut().find(|it| it.is_same(own)) {
                Some(copied) => copied.id = own.id,
                None if copy.ended_silences.iter().any(|it| it.is_of(own)) => {}
                None => copy.silences.push(own.as_copied()),
            }
        }
        copy.silences.retain(|silence| !self.has_removed(silence));
        copy.drop_expired_silences(now);
    }

    /// Takes in the changes to silences that were made in `other` while this could not be read.
    pub fn merge_silences(&mut self, other: &Self) {
        for removed in &other.removed_silences {
            self.silences.retain(|silence| !silence.is_same(removed));
            self.removed_silences.push(removed.clone());
        }
        for silence in &other.silences {
            self.take_silence(silence);
        }
    }

    /// Takes in a silence from elsewhere, unless it has had it. One of this node's own keeps its
    /// number only if no other has that by now.
    pub fn take_silence(&mut self, silence: &Silence) {
        if self.knows(silence) {
            return;
        }
        if silence.is_for_cluster() {
            self.silences.push(silence.clone());
        } else if self.silences.iter().any(|other| other.id == silence.id) {
            self.add_silence(silence.clone());
        } else {
            self.last_silence = self.last_silence.max(silence.id);
            self.silences.push(silence.clone());
        }
    }

    /// Ends the silences that have run out, and applies the others.
    pub(super) fn apply_silences(&mut self, now: &Moment) {
        self.silences.retain(|silence| silence.until > now.wall);
        self.removed_silences
            .retain(|silence| silence.until > now.wall);
        self.bind_silences();

        self.ledger.apply_silences(&self.silences);
        let is_heard = |finding: &Finding| !self.silences.iter().any(|it| it.covers(finding));
        self.unknown.retain(is_heard);
        self.installation.retain(is_heard);
    }

    /// Binds each silence that names a GPU to its UUID, so that it leaves with the GPU.
    fn bind_silences(&mut self) {
        let mut silences = std::mem::take(&mut self.silences);
        for silence in silences.iter_mut().filter(|it| it.gpu.is_none()) {
            silence.gpu = self.gpu_named_by(silence);
        }
        self.silences = silences;
    }

    /// The GPU that has answered in this boot under the silence's `gpu_name`.
    pub fn gpu_named_by(&self, silence: &Silence) -> Option<GpuUuid> {
        let mut gpus = self.boot.gpus.iter().map(|gpu| &gpu.id);
        let named = gpus.find(|&gpu| silence.names(&GpuRef::from(gpu)))?;
        Some(named.uuid.clone())
    }

    /// Whether the silence names a GPU that is not among those which have answered.
    pub fn lacks_gpu_of(&self, silence: &Silence) -> bool {
        let names_gpu = silence.gpu_name.is_some();
        names_gpu && !self.boot.gpus.is_empty() && self.gpu_named_by(silence).is_none()
    }

    fn knows(&self, silence: &Silence) -> bool {
        self.silences.iter().any(|it| it.is_same(silence)) || self.has_removed(silence)
    }

    fn has_removed(&self, silence: &Silence) -> bool {
        self.removed_silences.iter().any(|it| it.is_same(silence))
    }
}
