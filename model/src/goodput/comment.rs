//! The job comment: space-separated `key=value`, from `goodput=` to `gpuvet=1`.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::Serialize;

use super::Source;
use crate::readings::job::Unused;
use crate::types::amount;
use crate::types::text::printable;

const FIRST_KEY: &str = "goodput=";
const LAST_KEY: &str = " gpuvet=";
/// Princeton's jobstats keeps its data in AdminComment, and breaks on any text beside it.
const JOBSTATS: &str = "JS1:";
/// Slurm ends an attempt within this many seconds of a prolog's refusal.
const REFUSAL_TAKES_S: u64 = 3;
/// No real figure is this large.
const TOO_LARGE: f64 = 1e12;
/// A decimal of this many characters fits in a `u32` without its point.
const LONGEST_SHORT_DECIMAL: usize = 9;

/// One attempt's figures, as they are stored in Slurm's accounting.
///
/// Fields are named as their keys. The five buckets are percentages of the GPU time that was seen,
/// and `None` where they could not be measured. A name in `_s` is seconds since the attempt began.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Comment {
    /// The bucket of work that was kept, which is what the other four leave.
    pub goodput: Option<f64>,
    /// The bucket of time in which no kernel ran.
    pub idle: Option<f64>,
    /// The bucket of time that lowered clocks cost.
    pub throttled: Option<f64>,
    /// The bucket of time in which a GPU hung.
    pub stalled: Option<f64>,
    /// The bucket of work after the last checkpoint of an attempt that was cut short.
    pub lost: Option<f64>,
    /// The percentage of the allocated GPU time that was measured.
    pub seen: f64,
    /// The allocated GPU-hours: its share of GPUs, times the time in which it was not suspended.
    pub gpu_h: f64,
    /// How many nodes reported, and how many the attempt had.
    pub nodes: (u32, u32),
    /// The energy that the GPUs used. `None` if none of them tells.
    pub kwh: Option<f64>,
    /// The throttled percentage of the worst GPU, if there are several and one was throttled.
    pub worst_throttled: Option<f64>,
    /// The GPU that held the others back, and why, as `node:GPU3:thermal`.
    pub straggler: Option<String>,
    /// The GPU-hours that the others spent waiting for it.
    pub straggler_gpu_h: Option<f64>,
    /// The mean activity of the SMs, in percent. `None` on GPUs without GPM.
    pub sm: Option<f64>,
    /// The same of the tensor cores.
    pub tensor: Option<f64>,
    /// The same of the memory's bandwidth.
    pub dram: Option<f64>,
    /// The most memory that any one GPU had in use.
    pub peak_mem_gib: Option<f64>,
    /// How many GPUs never worked. `None` if all did.
    pub unused_gpus: Option<usize>,
    /// How many of the GPUs were MIG instances. `None` if none was.
    pub mig: Option<usize>,
    /// The percentage of the time in which another job had the same GPU. `None` if none had.
    pub shared: Option<f64>,
    /// When its preflight ended. No other figure covers that time. `None` if it had none.
    pub preflight_s: Option<u64>,
    /// When a GPU first did work.
    pub first_work_s: Option<u64>,
    /// When the first stall began.
    pub stall_s: Option<u64>,
    /// The rank that the latest stall waited for, as `5@node:GPU1:pid394:behind`, or `none`.
    pub hung_rank: Option<String>,
    /// The last rank that kept arriving late, as `5@node:GPU1:24%:neither`.
    pub late_rank: Option<String>,
    /// How the checkpoint to restart from is known.
    pub checkpoint: Option<Source>,
    /// When that checkpoint was saved.
    pub checkpoint_s: Option<u64>,
    /// A few of the steps that the job reported, spread over the attempt.
    pub steps: Vec<Milestone>,
    /// The worst fault that hit the attempt, as `xid79@node:GPU3`, or `node_fail`.
    pub fault: Option<String>,
    /// When that fault hit it.
    pub fault_s: Option<u64>,
    /// Why gpuvet ended the attempt, to give back its GPUs.
    pub given_back: Option<Unused>,
}

/// A training step in a comment, written as `seconds:step` or `seconds:step:loss`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Milestone {
    /// Seconds since the attempt began.
    pub at_s: u64,
    /// The job's own number for the step.
    pub step: u64,
    /// The loss at that step, if the job reported one.
    pub loss: Option<f64>,
}

/// What to do with the field that a comment goes to.
#[derive(Debug, PartialEq)]
pub enum Update {
    /// Set the field to this text.
    Write(String),
    /// Leave it, since it has a comment that covers as much.
    Keep,
    /// Leave it, since jobstats could not read it with a comment added.
    OwnedByJobstats,
}

/// How much of an attempt a comment covers. More nodes count before more time.
#[derive(PartialEq, PartialOrd)]
struct Coverage {
    nodes: u32,
    seen_percent: u32,
}

impl Comment {
    /// Rounds the buckets as they are printed, and makes goodput the rest, so that the five add
    /// up to 100.0%.
    pub(super) fn settle_shares(&mut self) {
        let buckets = [
            &mut self.idle,
            &mut self.stalled,
            &mut self.throttled,
            &mut self.lost,
        ];
        let mut tenths_left = 1000.0;
        for share in buckets.into_iter().flatten() {
            // Adding zero turns a negative zero into a plain one.
            let tenths = (*share * 10.0).round().clamp(0.0, tenths_left) + 0.0;
            *share = tenths / 10.0;
            tenths_left -= tenths;
        }

        let was_measured = self.idle.is_some();
        self.goodput = was_measured.then_some(tenths_left / 10.0);
    }

    /// The fault for which a preflight ended this attempt, which ran for `ran_s` seconds.
    pub fn fault_in_preflight(&self, ran_s: u64) -> Option<&str> {
        let after_preflight_s = ran_s.saturating_sub(self.preflight_s?);
        let never_began = after_preflight_s <= REFUSAL_TAKES_S && self.first_work_s.is_none();
        self.fault.as_deref().filter(|_| never_began)
    }

    /// What to do with a field that now holds `field`. Other text in it is kept.
    pub fn update(&self, field: &str) -> Update {
        if field.starts_with(JOBSTATS) {
            return Update::OwnedByJobstats;
        }
        let new = self.to_string();
        if field.is_empty() {
            return Update::Write(new);
        }
        let Some((old, old_coverage)) = find_comment(field) else {
            return Update::Write(format!("{field} {new}"));
        };

        if coverage(&new).is_some_and(|new_coverage| new_coverage > old_coverage) {
            Update::Write(format!("{}{new}{}", &field[..old.start], &field[old.end..]))
        } else {
            Update::Keep
        }
    }

    /// The text of `field` with this comment in place of the one that it has, or else at its end.
    pub(super) fn put_in(&self, field: &str) -> String {
        match find_comment(field) {
            Some((old, _)) => format!("{}{self}{}", &field[..old.start], &field[old.end..]),
            None if field.is_empty() => self.to_string(),
            None => format!("{field} {self}"),
        }
    }

    /// Reads the comment in a field that may also hold other text. Users can edit some fields, so
    /// nothing in it is trusted.
    ///
    /// It and its helpers are inline, so that the reader of exports compiles them for speed, while
    /// the watcher has them small.
    #[inline]
    pub fn parse(field: &str) -> Option<Self> {
        let mut comment = Self::default();
        let mut seen = None;
        let mut gpu_h = None;
        let mut nodes = None;

        // A report reads a million of these. The keys are tried in the order in which they are
        // written, so one round reads them all. Any other order only takes more rounds.
        let mut unread = Unread {
            text: &field[locate(field)?],
            turn: 0,
            keys_read: 0,
        };
        while !unread.text.is_empty() {
            unread.turn = 0;
            let before = unread.text.len();
            unread.take_into(&mut comment.goodput, "goodput=", parse_percent);
            unread.take_into(&mut comment.idle, "idle=", parse_percent);
            unread.take_into(&mut comment.throttled, "throttled=", parse_percent);
            unread.take_into(&mut comment.stalled, "stalled=", parse_percent);
            unread.take_into(&mut comment.lost, "lost=", parse_percent);
            unread.take_into(&mut seen, "seen=", parse_percent);
            unread.take_into(&mut gpu_h, "gpu_h=", parse_amount);
            unread.take_into(&mut nodes, "nodes=", parse_nodes);
            unread.take_into(&mut comment.kwh, "kwh=", parse_amount);
            unread.take_into(
                &mut comment.worst_throttled,
                "worst_throttled=",
                parse_percent,
            );
            unread.take_into(&mut comment.straggler, "straggler=", |text| {
                Some(printable(text))
            });
            unread.take_into(
                &mut comment.straggler_gpu_h,
                "straggler_gpu_h=",
                parse_amount,
            );
            unread.take_into(&mut comment.sm, "sm=", parse_percent);
            unread.take_into(&mut comment.tensor, "tensor=", parse_percent);
            unread.take_into(&mut comment.dram, "dram=", parse_percent);
            unread.take_into(&mut comment.peak_mem_gib, "peak_mem_gib=", parse_amount);
            unread.take_into(&mut comment.unused_gpus, "unused_gpus=", parse_number);
            unread.take_into(&mut comment.mig, "mig=", parse_number);
            unread.take_into(&mut comment.shared, "shared=", parse_percent);
            unread.take_into(&mut comment.preflight_s, "preflight_s=", parse_number);
            unread.take_into(&mut comment.first_work_s, "first_work_s=", parse_number);
            unread.take_into(&mut comment.stall_s, "stall_s=", parse_number);
            unread.take_into(&mut comment.hung_rank, "hung_rank=", |text| {
                Some(printable(text))
            });
            unread.take_into(&mut comment.late_rank, "late_rank=", |text| {
                Some(printable(text))
            });
            unread.take_into(&mut comment.checkpoint, "checkpoint=", Source::from_name);
            unread.take_into(&mut comment.checkpoint_s, "checkpoint_s=", parse_number);
            if let Some(text) = unread.take("steps=")
                && comment.steps.is_empty()
            {
                comment.steps = text.split(',').filter_map(parse_milestone).collect();
            }
            unread.take_into(&mut comment.fault, "fault=", |text| Some(printable(text)));
            unread.take_into(&mut comment.fault_s, "fault_s=", parse_number);
            unread.take_into(&mut comment.given_back, "given_back=", Unused::from_name);
            if unread.take("gpuvet=").is_none() && unread.text.len() == before {
                unread.take("");
            }
        }

        Some(Self {
            seen: seen?,
            gpu_h: gpu_h?,
            nodes: nodes?,
            ..comment
        })
    }
}

/// What is left of a comment that is being read.
struct Unread<'a> {
    text: &'a str,
    /// How many keys have been tried in this round.
    turn: u32,
    /// A bit for each key that has been read, by its turn.
    keys_read: u64,
}

impl<'a> Unread<'a> {
    /// Takes the next word if it begins with `key`, and gives the rest of that word.
    #[inline(always)]
    fn take(&mut self, key: &str) -> Option<&'a str> {
        let text = self.text.strip_prefix(key)?;
        let end = text.bytes().position(|byte| byte.is_ascii_whitespace());
        let (value, rest) = text.split_at(end.unwrap_or(text.len()));
        self.text = rest.trim_ascii_start();
        Some(value)
    }

    /// Takes the next word if it begins with `key`. Of a repeated key, the first counts.
    #[inline(always)]
    fn take_into<T>(
        &mut self,
        field: &mut Option<T>,
        key: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) {
        let bit = 1 << self.turn;
        self.turn += 1;
        if let Some(text) = self.take(key)
            && self.keys_read & bit == 0
        {
            self.keys_read |= bit;
            *field = parse(text);
        }
    }
}

fn pairs(comment: &str) -> impl Iterator<Item = (&str, &str)> {
    comment.split_ascii_whitespace().filter_map(|pair| {
        let at = pair.bytes().position(|byte| byte == b'=')?;
        Some((&pair[..at], &pair[at + 1..]))
    })
}

#[inline]
fn without_percent_sign(text: &str) -> &str {
    text.strip_suffix('%').unwrap_or(text)
}

fn parse_number<T: FromStr>(text: &str) -> Option<T> {
    without_percent_sign(text).parse().ok()
}

#[inline]
fn parse_amount(text: &str) -> Option<f64> {
    let value = parse_short_decimal(without_percent_sign(text)).or_else(|| parse_number(text))?;
    (0.0..TOO_LARGE).contains(&value).then_some(value)
}

#[inline]
fn parse_percent(text: &str) -> Option<f64> {
    parse_amount(text).filter(|&percent| percent <= 100.0)
}

/// A short decimal is a quotient of two exact numbers, which is as right as the general parser
/// and far quicker. `None` for any other text.
#[inline]
fn parse_short_decimal(text: &str) -> Option<f64> {
    if text.is_empty() || text.len() > LONGEST_SHORT_DECIMAL || text == "." {
        return None;
    }
    let mut digits = 0_u32;
    // Zero until the point has been read.
    let mut divisor = 0_u32;
    for byte in text.bytes() {
        match byte {
            b'0'..=b'9' => {
                digits = digits * 10 + u32::from(byte - b'0');
                divisor *= 10;
            }
            b'.' if divisor == 0 => divisor = 1,
            _ => return None,
        }
    }
    Some(f64::from(digits) / f64::from(divisor.max(1)))
}

#[inline]
fn parse_nodes(text: &str) -> Option<(u32, u32)> {
    let (reported, all) = text.split_once('/')?;
    Some((parse_number(reported)?, parse_number(all)?))
}

fn parse_milestone(text: &str) -> Option<Milestone> {
    let mut parts = text.split(':');
    Some(Milestone {
        at_s: parts.next()?.parse().ok()?,
        step: parts.next()?.parse().ok()?,
        loss: parts.next().and_then(|loss| loss.parse().ok()),
    })
}

/// Where the last comment in a field is, from its first key to the end of its version.
#[inline]
fn locate(field: &str) -> Option<Range<usize>> {
    let version = rfind_key(field, LAST_KEY)? + LAST_KEY.len();
    let digits = field[version..]
        .bytes()
        .take_while(u8::is_ascii_digit)
        .count();
    if digits == 0 {
        return None;
    }
    let start = rfind_key(&field[..version], FIRST_KEY)?;
    Some(start..version + digits)
}

/// The same as `text.rfind(key)`, but quicker. It looks for the key's second byte, since the first
/// may be a space, of which there are many.
#[inline]
fn rfind_key(text: &str, key: &str) -> Option<usize> {
    let text = text.as_bytes();
    let key = key.as_bytes();
    memchr::memrchr_iter(key[1], text)
        .filter_map(|second| second.checked_sub(1))
        .find(|&start| text[start..].starts_with(key))
}

/// Where a field has a comment, and how much that covers. Text that only looks like one is none.
fn find_comment(field: &str) -> Option<(Range<usize>, Coverage)> {
    let place = locate(field)?;
    let coverage = coverage(&field[place.clone()])?;
    Some((place, coverage))
}

fn coverage(comment: &str) -> Option<Coverage> {
    let (_, nodes) = pairs(comment).find(|&(key, _)| key == "nodes")?;
    let (_, seen) = pairs(comment).find(|&(key, _)| key == "seen")?;
    let (reported, _) = nodes.split_once('/')?;
    Some(Coverage {
        nodes: parse_number(reported)?,
        seen_percent: parse_number(seen)?,
    })
}

impl fmt::Display for Milestone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.at_s, self.step)?;
        if let Some(loss) = self.loss {
            // `Debug` turns to an exponent where `Display` would print dozens of digits.
            write!(f, ":{:?}", loss as f32)?;
        }
        Ok(())
    }
}

impl fmt::Display for Comment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FIRST_KEY}{}", bucket(self.goodput))?;
        write!(f, " idle={}", bucket(self.idle))?;
        write!(f, " throttled={}", bucket(self.throttled))?;
        write!(f, " stalled={}", bucket(self.stalled))?;
        write!(f, " lost={}", bucket(self.lost))?;
        write!(f, " seen={:.0}%", self.seen)?;
        write!(f, " gpu_h={}", amount(self.gpu_h))?;
        write!(f, " nodes={}/{}", self.nodes.0, self.nodes.1)?;

        write_optional(f, "kwh", self.kwh.map(amount))?;
        write_optional(f, "worst_throttled", self.worst_throttled.map(percent))?;
        write_optional(f, "straggler", self.straggler.as_ref())?;
        write_optional(f, "straggler_gpu_h", self.straggler_gpu_h.map(amount))?;
        write_optional(f, "sm", self.sm.map(percent))?;
        write_optional(f, "tensor", self.tensor.map(percent))?;
        write_optional(f, "dram", self.dram.map(percent))?;
        if let Some(gib) = self.peak_mem_gib {
            write!(f, " peak_mem_gib={gib:.1}")?;
        }
        write_optional(f, "unused_gpus", self.unused_gpus)?;
        write_optional(f, "mig", self.mig)?;
        write_optional(f, "shared", self.shared.map(percent))?;
        write_optional(f, "preflight_s", self.preflight_s)?;
        write_optional(f, "first_work_s", self.first_work_s)?;
        write_optional(f, "stall_s", self.stall_s)?;
        write_optional(f, "hung_rank", self.hung_rank.as_ref())?;
        write_optional(f, "late_rank", self.late_rank.as_ref())?;
        write_optional(f, "checkpoint", self.checkpoint)?;
        write_optional(f, "checkpoint_s", self.checkpoint_s)?;
        if !self.steps.is_empty() {
            let steps: Vec<String> = self.steps.iter().map(Milestone::to_string).collect();
            write!(f, " steps={}", steps.join(","))?;
        }
        write_optional(f, "fault", self.fault.as_ref())?;
        write_optional(f, "fault_s", self.fault_s)?;
        write_optional(f, "given_back", self.given_back)?;

        write!(f, "{LAST_KEY}1")
    }
}

fn write_optional(
    f: &mut fmt::Formatter<'_>,
    key: &str,
    value: Option<impl fmt::Display>,
) -> fmt::Result {
    match value {
        Some(value) => write!(f, " {key}={value}"),
        None => Ok(()),
    }
}

fn percent(share: f64) -> String {
    format!("{share:.1}%")
}

fn bucket(share: Option<f64>) -> String {
    share.map_or("unknown".into(), percent)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    const EVERY_KEY: &str = "goodput=60.0% idle=10.0% throttled=5.0% stalled=20.0% lost=5.0% seen=99% gpu_h=64.0 \
        nodes=8/8 kwh=38.2 worst_throttled=40.0% straggler=n3:GPU0:thermal straggler_gpu_h=2.50 sm=70.0% tensor=40.0% \
        dram=30.0% peak_mem_gib=71.5 unused_gpus=1 mig=2 shared=50.0% preflight_s=9 first_work_s=12 stall_s=900 \
        hung_rank=5@n2:GPU1:pid394:behind late_rank=5@n2:GPU1:24%:gpu checkpoint=mark \
        checkpoint_s=800 steps=20:1:9.5,700:400,800:500:1e-9 fault=xid79@n2:GPU3 fault_s=3000 \
        given_back=hung gpuvet=1";

    fn comment(reported: u32) -> Comment {
        Comment {
            nodes: (reported, 8),
            ..Comment::parse(EVERY_KEY).unwrap()
        }
    }

    #[test]
    fn every_key_reads_back() {
        assert_eq!(
            Comment::parse(&format!("note {EVERY_KEY} more"))
                .unwrap()
                .to_string(),
            EVERY_KEY
        );
        let fields = serde_json::to_value(comment(8)).unwrap();
        for key in fields.as_object().unwrap().keys() {
            assert!(pairs(EVERY_KEY).any(|(own, _)| own == key), "{key}");
        }
    }

    #[test]
    fn keys_are_read_in_any_order_and_among_unknown_ones() {
        let mut words: Vec<&str> = EVERY_KEY.split(' ').collect();
        let last = words.len() - 1;
        words[1..last].reverse();
        let text = words
            .join("  new=1 \tword ")
            .replace(" gpuvet", " idle=1% gpuvet");
        assert_eq!(Comment::parse(&text), Comment::parse(EVERY_KEY));
    }

    #[test]
    fn the_shares_add_up() {
        let third = Some(100.0 / 3.0);
        let mut comment = Comment {
            idle: third,
            throttled: third,
            stalled: Some(-1e-12),
            ..Comment::default()
        };
        comment.settle_shares();
        assert!(
            comment
                .to_string()
                .starts_with("goodput=33.4% idle=33.3% throttled=33.3% stalled=0.0% lost=unknown ")
        );
    }

    #[test]
    fn what_a_user_has_edited_stays_within_bounds() {
        let edited = EVERY_KEY
            .replace("idle=10.0", "idle=1e99")
            .replace("kwh=38.2", "kwh=NaN")
            .replace("xid", "\x1b");
        let comment = Comment::parse(&edited).unwrap();
        assert_eq!(
            (comment.idle, comment.kwh, comment.fault.as_deref()),
            (None, None, Some(r"\x1B79@n2:GPU3"))
        );
    }

    #[test]
    fn only_better_coverage_replaces_a_comment() {
        let field = format!("before {} after", comment(7));
        assert_eq!(comment(6).update(&field), Update::Keep);
        assert_eq!(comment(7).update(&field), Update::Keep);
        assert_eq!(
            comment(8).update(&field),
            Update::Write(format!("before {} after", comment(8)))
        );
    }

    #[test]
    fn jobstats_keeps_its_field() {
        assert_eq!(comment(8).update("JS1:H4sIAAAA"), Update::OwnedByJobstats);
    }

    proptest! {
        #[test]
        fn other_text_is_kept(text in "(goodput=|gpuvet=1| |é|[a-z'\\\\]){1,12}") {
            let first = format!("{text} {}", comment(7));
            assert_eq!(comment(7).update(&text), Update::Write(first.clone()));
            assert_eq!(comment(8).update(&first), Update::Write(format!("{text} {}", comment(8))));
        }
    }
}
