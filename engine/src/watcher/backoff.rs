//! When to try each piece of unfinished work again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Backoff<K> {
    first_pause: Duration,
    waiting: BTreeMap<K, (Instant, Duration)>,
}

impl<K: Ord + Copy> Backoff<K> {
    pub fn new(first_pause: Duration) -> Self {
        Self { first_pause, waiting: BTreeMap::new() }
    }

    /// Of all the `unfinished` work, what to try now. New work is due at once, and each try doubles the pause.
    pub fn due(&mut self, unfinished: impl IntoIterator<Item = K>, now: Instant) -> Vec<K> {
        let mut due = Vec::new();
        let earlier = std::mem::take(&mut self.waiting);
        for key in unfinished {
            let (mut next, mut pause) = earlier.get(&key).copied().unwrap_or((now, self.first_pause));
            if next <= now {
                due.push(key);
                (next, pause) = (now + super::jittered(pause), (pause * 2).min(LONGEST_PAUSE));
            }
            self.waiting.insert(key, (next, pause));
        }
        due
    }

    /// The time until more is due, or `most`.
    pub fn pause(&self, most: Duration) -> Duration {
        self.waiting.values().map(|(next, _)| next.saturating_duration_since(Instant::now())).fold(most, Duration::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_until_the_work_is_finished() {
        let (mut backoff, start) = (Backoff::new(Duration::from_secs(4)), Instant::now());
        let mut due = |work: &[u8], second| backoff.due(work.iter().copied(), start + Duration::from_secs(second));
        assert_eq!(due(&[1], 0), [1]);
        assert_eq!(due(&[1, 2], 3), [2]);
        assert_eq!(due(&[1], 6), [1]);
        assert_eq!(due(&[1, 2], 13), [2]);
        assert_eq!(due(&[1], 17), [1]);
    }
}
