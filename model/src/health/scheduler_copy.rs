//! What a node keeps in the scheduler, where it outlasts the reboot of a diskless node and other
//! nodes can read it.
//!
//! It is JSON, in one of two of the node's fields:
//!
//! | Field | Text | When |
//! |---|---|---|
//! | `Extra` | `{"gpuvet":{…}}`, as `extra_constraints` demands | The field is free |
//! | `Comment` | `gpuvet={…}`, after any text that is there | The site uses `Extra` |
//!
//! A site's `Extra` cannot be shared, since slurmd or the site's own program writes it whole.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::pause::{Pause, PauseOrder};
use super::silence::{EndedSilence, Silence};
use crate::readings::scheduler::{SchedulerNode, is_ours};
use crate::types::time::UnixTime;

const IN_COMMENT: &str = "gpuvet=";

/// What the scheduler keeps for one node. Any host can read and write it, also while the node is
/// down.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SchedulerCopy {
    /// The silences that were in force when it was written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silences: Vec<Silence>,
    /// Those that were removed from another host, unless the node is known to have stored that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended_silences: Vec<EndedSilence>,
    /// A drain that may end only with a test or a resume, if the node may be diskless. Also any
    /// drain with a tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<CopiedDrain>,
    /// The comment of a withheld drain, if the site's own is in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
    /// The pause, or the end of one that the node may not have heard of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<PauseOrder>,
    /// What a newer release has added, which is written back as it is.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// What a node needs in order to put back a drain that its reboot has lifted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CopiedDrain {
    pub(super) reason: String,
    pub(super) daemon_started: UnixTime,
    /// The budget has withheld it, so the node has not been drained for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_withheld: bool,
}

/// A new text for one of the node's fields.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum FieldUpdate {
    /// For its `Extra`.
    Extra(String),
    /// For its `Comment`.
    Comment(String),
}

impl FieldUpdate {
    /// Makes the change that the scheduler makes.
    pub fn apply_to(&self, node: &mut SchedulerNode) {
        match self {
            Self::Extra(text) => node.extra.clone_from(text),
            Self::Comment(text) => node.comment.clone_from(text),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OurExtra {
    gpuvet: SchedulerCopy,
}

impl SchedulerCopy {
    /// The copy that the node has, or an empty one.
    pub fn of(node: &SchedulerNode) -> Self {
        let (_, in_comment) = split_comment(&node.comment);
        let copy = in_comment.or_else(|| in_extra(&node.extra));
        copy.unwrap_or_default()
    }

    /// The node's pause, as far as the scheduler knows. The node learns of it before it next acts.
    pub fn pause_of(node: &SchedulerNode, now: UnixTime) -> Option<Pause> {
        Self::of(node).order?.pause_in_force(now).cloned()
    }

    /// Adds a silence, unless it has it.
    pub fn add_silence(&mut self, silence: &Silence, now: UnixTime) {
        self.drop_expired_silences(now);
        if !self.silences.contains(silence) {
            self.silences.push(silence.clone());
        }
    }

    /// Puts the record of a silence's removal in its place.
    pub fn end_silence(&mut self, ended: EndedSilence, now: UnixTime) {
        self.drop_expired_silences(now);
        self.silences.retain(|silence| !ended.is_of(silence));
        if !self.ended_silences.contains(&ended) {
            self.ended_silences.push(ended);
        }
    }

    pub(super) fn has_ended(&self, silence: &Silence) -> bool {
        self.ended_silences.iter().any(|ended| ended.is_of(silence))
    }

    pub(super) fn drop_expired_silences(&mut self, now: UnixTime) {
        self.silences.retain(|silence| silence.until > now);
        self.ended_silences.retain(|ended| ended.until > now);
    }

    /// What to write so that the node's copy has this change. `None` if it has it already.
    pub fn update(node: &SchedulerNode, change: impl FnOnce(&mut Self)) -> Option<FieldUpdate> {
        let present = Self::of(node);
        let mut wanted = present.clone();
        change(&mut wanted);
        if wanted == present {
            return None;
        }

        if Self::goes_in_comment(node) {
            let text = Self::own_text(&node.comment);
            return Some(FieldUpdate::Comment(wanted.after(text)));
        }
        let extra = wanted
            .to_json()
            .map(|json| format!(r#"{{"gpuvet":{json}}}"#));
        Some(FieldUpdate::Extra(extra.unwrap_or_default()))
    }

    /// Whether the node's copy is in its `Comment`, or a new one would be.
    pub fn goes_in_comment(node: &SchedulerNode) -> bool {
        let (_, in_comment) = split_comment(&node.comment);
        let extra_is_free = node.extra.is_empty() || in_extra(&node.extra).is_some();
        in_comment.is_some() || !extra_is_free
    }

    /// A comment without the copy that may be at its end.
    pub fn own_text(comment: &str) -> &str {
        split_comment(comment).0
    }

    /// Whether the node's comment has text that is not gpuvet's.
    pub(super) fn has_sites_comment(node: &SchedulerNode) -> bool {
        let (text, _) = split_comment(&node.comment);
        !text.is_empty() && !is_ours(text)
    }

    /// Lets `rewrite` see and change the node's comment as if no copy were in it.
    pub fn rewrite_comment(
        node: &SchedulerNode,
        rewrite: impl FnOnce(&SchedulerNode) -> Option<String>,
    ) -> Option<String> {
        let (text, copy) = split_comment(&node.comment);
        let text = rewrite(&SchedulerNode {
            comment: text.into(),
            ..node.clone()
        })?;
        Some(copy.unwrap_or_default().after(&text))
    }

    /// A comment with `text`, and then this copy unless it is empty.
    fn after(&self, text: &str) -> String {
        match self.to_json() {
            None => text.into(),
            Some(json) if text.is_empty() => format!("{IN_COMMENT}{json}"),
            Some(json) => format!("{text} {IN_COMMENT}{json}"),
        }
    }

    /// `None` if it is empty. The fields reach `|`-separated output, tools that split at `=`, and
    /// slurmdbd's SQL, so those characters are escaped. JSON has them only within strings.
    fn to_json(&self) -> Option<String> {
        if *self == Self::default() {
            return None;
        }
        let mut json = serde_json::to_string(self).ok()?;
        for character in ['\'', '|', '='] {
            json = json.replace(character, &format!("\\u{:04x}", u32::from(character)));
        }
        Some(json)
    }
}

fn in_extra(extra: &str) -> Option<SchedulerCopy> {
    let ours: OurExtra = serde_json::from_str(extra).ok()?;
    Some(ours.gpuvet)
}

/// The comment's own text, and the copy at its end.
fn split_comment(comment: &str) -> (&str, Option<SchedulerCopy>) {
    if let Some((text, json)) = comment.rsplit_once(IN_COMMENT)
        && let Ok(copy) = serde_json::from_str(json)
    {
        return (text.strip_suffix(' ').unwrap_or(text), Some(copy));
    }
    (comment, None)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    fn store(node: &mut SchedulerNode, silences: &[Silence]) {
        let change = |copy: &mut SchedulerCopy| copy.silences = silences.into();
        SchedulerCopy::update(node, change).unwrap().apply_to(node);
        assert_eq!(SchedulerCopy::update(node, change), None);
    }

    fn silence(note: &str) -> Silence {
        Silence {
            id: 1,
            until: UnixTime(5),
            note: note.into(),
            ..Silence::default()
        }
    }

    proptest! {
        #[test]
        fn any_note_is_read_back_and_the_sites_own_text_stays(
            note in r#"(gpuvet=\{\}|['|"\\ ]|.){0,9}"#,
            extra in r#"|rack 4|\{"rack":4\}|\{"gpuvet":\{\},"rack":4\}"#,
            comment in "(gpuvet=|rack 4| ){0,3}",
        ) {
            let before = SchedulerNode { extra, comment, ..SchedulerNode::default() };
            let mut node = before.clone();
            store(&mut node, &[silence(&note)]);
            assert_eq!(SchedulerCopy::of(&node).silences, [silence(&note)]);
            assert!(!format!("{}{}", node.extra, node.comment).contains(['\'', '|']));
            if before.extra.is_empty() {
                assert_eq!(node.comment, before.comment);
                serde_json::from_str::<Value>(&node.extra).unwrap();
            } else {
                assert_eq!(node.extra, before.extra);
                assert!(node.comment.starts_with(&before.comment));
            }

            store(&mut node, &[]);
            assert_eq!(node, before);
        }
    }

    #[test]
    fn what_a_newer_release_has_added_stays() {
        let extra = r#"{"gpuvet":{"pause":{"note":"upgrade"}}}"#;
        let mut node = SchedulerNode {
            extra: extra.into(),
            ..SchedulerNode::default()
        };
        store(&mut node, &[silence("known")]);
        store(&mut node, &[]);
        assert_eq!(node.extra, extra);
    }
}
