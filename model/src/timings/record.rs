//! One line of NCCL Inspector's JSON output.

use serde::Deserialize;

use super::collective::{Collective, Shape, Totals};

/// No collective takes an hour. A GPU's timer that has jumped would spoil every mean.
const LONGEST_MICROSECONDS: u64 = 3_600_000_000;

/// One rank's time for one finished collective.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Record {
    /// The hash of its communicator, which is the same on all of that one's ranks.
    pub(super) communicator: u64,
    /// Its number within that communicator.
    pub(super) rank: u32,
    pub(super) ranks: u32,
    /// As the process itself sees it.
    pub(super) pid: u32,
    /// When the line was written, in seconds by the node's clock.
    pub(super) written: u64,
    pub(super) shape: Shape,
    pub(super) microseconds: u64,
    pub(super) bus_bytes: Option<f64>,
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    header: Header<'a>,
    metadata: Metadata,
    #[serde(borrow)]
    coll_perf: Performance<'a>,
}

#[derive(Deserialize)]
struct Header<'a> {
    id: &'a str,
    rank: u32,
    n_ranks: u32,
    nnodes: u64,
}

#[derive(Deserialize)]
struct Metadata {
    pid: u32,
    dump_timestamp_us: u64,
}

#[derive(Deserialize)]
struct Performance<'a> {
    coll: &'a str,
    coll_msg_size_bytes: u64,
    coll_exec_time_us: u64,
    coll_timing_source: Option<&'a str>,
}

impl Record {
    /// `None` for a line that is not a collective's, is damaged, or has no time that can be right.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let Line {
            header,
            metadata,
            coll_perf: performance,
        } = serde_json::from_slice(line).ok()?;

        // That is only how long the CPU took to queue the collective.
        let is_of_launch = performance.coll_timing_source == Some("collective_cpu");
        let microseconds = performance.coll_exec_time_us;
        let is_plausible = (1..=LONGEST_MICROSECONDS).contains(&microseconds);
        if is_of_launch || !is_plausible || header.rank >= header.n_ranks {
            return None;
        }

        let collective = Collective::from_name(performance.coll).unwrap_or(Collective::Other);
        let size = performance.coll_msg_size_bytes;
        Some(Self {
            communicator: u64::from_str_radix(header.id.strip_prefix("0x")?, 16).ok()?,
            rank: header.rank,
            ranks: header.n_ranks,
            pid: metadata.pid,
            written: metadata.dump_timestamp_us / 1_000_000,
            shape: Shape::new(collective, size, header.nnodes),
            microseconds,
            bus_bytes: collective.bus_bytes(size, header.n_ranks),
        })
    }

    /// The totals of this record alone.
    pub fn totals(&self) -> Totals {
        Totals {
            shape: self.shape,
            records: 1,
            seconds: self.microseconds as f64 / 1e6,
            bus_bytes: self.bus_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As Inspector 2.30 writes it.
    const LINE: &str = r#"{"header":{"id":"0x7f8c","comm_name":"DP \/ 0","rank":2,"n_ranks":4,
        "nnodes":2},"metadata":{"inspector_output_format_version":"v4.0","git_rev":"",
        "rec_mechanism":"nccl_profiler_interface","dump_timestamp_us":1748030377748202,
        "hostname":"n1","pid":77},"coll_perf":{"coll":"AllReduce","coll_sn":1407,
        "coll_msg_size_bytes":50000000,"coll_exec_time_us":2000,"coll_timing_source":"kernel_gpu",
        "coll_algobw_gbs":"nan","coll_busbw_gbs":37.500000}}"#;

    fn parse_with(old: &str, new: &str) -> Option<Record> {
        assert!(LINE.contains(old));
        Record::parse(LINE.replace(old, new).as_bytes())
    }

    #[test]
    fn a_line_gives_its_rank_time_and_traffic() {
        let record = Record::parse(LINE.as_bytes()).unwrap();
        assert_eq!((record.communicator, record.rank), (0x7f8c, 2));
        assert_eq!((record.pid, record.written), (77, 1_748_030_377));
        assert_eq!(record.shape.size(), "64 MiB");
        assert_eq!(record.shape.scope(), "network");
        assert_eq!(record.totals().seconds, 0.002);
        assert_eq!(record.bus_bytes, Some(75e6));
    }

    #[test]
    fn a_users_name_or_size_makes_no_new_label() {
        let named = parse_with("AllReduce", "<b>mine</b>").unwrap();
        assert_eq!(named.shape.collective, Collective::Other);
        assert_eq!(named.bus_bytes, None);
        for (size, class) in [("0", "1 KiB"), ("18446744073709551615", "1 TiB")] {
            assert_eq!(parse_with("50000000", size).unwrap().shape.size(), class);
        }
    }

    #[test]
    fn a_line_with_no_usable_time_is_left_out() {
        for (old, new) in [
            ("coll_perf", "p2p_perf"),
            ("kernel_gpu", "collective_cpu"),
            (":2000,", ":0,"),
            (":2000,", ":-1,"),
            (":2000,", ":18446744073709551615,"),
            (r#""n_ranks":4"#, r#""n_ranks":0"#),
            ("0x7f8c", "seven"),
            ("500000}}", "50"),
        ] {
            assert_eq!(parse_with(old, new), None, "{new}");
        }
    }
}
