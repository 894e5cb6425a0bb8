//! One file for each of the hub's threads. No task uses another.
//!
//! | Task | What it does |
//! |---|---|
//! | [`listener`] | Takes the nodes' messages from the socket |
//! | [`intake`] | Stores their statuses and events |
//! | [`receipt_sender`] | Tells the nodes what has been stored |
//! | [`poller`] | Asks Slurm for the nodes' states, the queue and the racks |
//! | [`catch_up`] | Asks slurmdbd what was drained while the hub was away |
//! | [`reviewer`] | Works out what needs attention, and reserves maintenance |
//! | [`lemon_search`] | Looks for nodes whose jobs fail too often |
//! | [`retention`] | Deletes what is old |
//!
//! The hub also runs the engine's `merger` and `missing_records`, which write the jobs' comments.
//! Here the merger archives each job as well. The exporter's `metrics_server` answers Prometheus.

pub mod catch_up;
pub mod intake;
pub mod lemon_search;
pub mod listener;
pub mod poller;
pub mod receipt_sender;
pub mod retention;
pub mod reviewer;
