//! What the API server has said of this node's pods.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuvet_kube::objects::pod::Pod;

const MOST_DELETED: usize = 64;

/// The view, which one task writes and another reads.
#[derive(Default)]
pub struct SharedView(Mutex<View>);

impl SharedView {
    pub fn lock(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// This node's pods that ask for any device.
#[derive(Debug, Default)]
pub struct View {
    /// `None` until the API server has been asked, and false while it does not answer.
    is_current: Option<bool>,
    /// By uid.
    pods: BTreeMap<String, Pod>,
    /// The latest that have been deleted, as they were last.
    deleted: VecDeque<Pod>,
}

impl View {
    pub fn has_been_asked(&self) -> bool {
        self.is_current.is_some()
    }

    pub fn is_current(&self) -> bool {
        self.is_current == Some(true)
    }

    /// Takes in a whole list.
    pub fn replace(&mut self, pods: impl IntoIterator<Item = Pod>) {
        let earlier = std::mem::take(&mut self.pods);
        pods.into_iter().for_each(|pod| self.put(pod));
        for (uid, pod) in earlier {
            if !self.has(&uid) {
                self.delete(pod);
            }
        }
        self.is_current = Some(true);
    }

    pub fn put(&mut self, pod: Pod) {
        if pod.wants_devices() {
            self.pods.insert(pod.metadata.uid.clone(), pod);
        }
    }

    pub fn delete(&mut self, pod: Pod) {
        self.pods.remove(&pod.metadata.uid);
        if pod.wants_devices() {
            self.deleted.push_front(pod);
            self.deleted.truncate(MOST_DELETED);
        }
    }

    pub fn fall_behind(&mut self) {
        self.is_current = Some(false);
    }

    pub fn has(&self, uid: &str) -> bool {
        self.pods.contains_key(uid)
    }

    pub fn present(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values()
    }

    /// Those that are present, and then those that have been deleted.
    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.present().chain(&self.deleted)
    }

    pub fn find(&self, uid: &str) -> Option<&Pod> {
        self.all().find(|pod| pod.metadata.uid == uid)
    }
}
