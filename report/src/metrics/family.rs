//! What the metrics of nodes and of the cluster share: a family, and its series.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// Each is a name and a value.
pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

/// One row of a table of metrics. `S` says where its series come from.
pub(super) struct Family<S> {
    /// The name without `gpuvet_`. It ends in `_total` for a counter, and otherwise is a gauge's.
    pub name: &'static str,
    pub help: &'static str,
    pub source: S,
}

impl<S> Family<S> {
    /// Writes the family's help and type, and returns the place for its series.
    pub fn start<'a>(&self, encoder: &'a mut DescriptorEncoder) -> Result<Series<'a>, fmt::Error> {
        // The encoder puts a counter's suffix back.
        let (name, kind) = match self.name.strip_suffix("_total") {
            Some(name) => (name, MetricType::Counter),
            None => (self.name, MetricType::Gauge),
        };
        Ok(Series {
            is_counter: matches!(kind, MetricType::Counter),
            encoder: encoder.encode_descriptor(name, self.help, None, kind)?,
        })
    }
}

/// Takes the series of one family.
pub(super) struct Series<'a> {
    encoder: MetricEncoder<'a>,
    is_counter: bool,
}

impl Series<'_> {
    /// Writes one series.
    pub fn add(&mut self, labels: Labels, value: f64) -> fmt::Result {
        let mut encoder = self.encoder.encode_family(&labels)?;
        if self.is_counter {
            encoder.encode_counter::<NoLabelSet, _, f64>(&value, None)
        } else {
            encoder.encode_gauge(&value)
        }
    }

    /// Writes one series if its value is known, because unknown is never zero.
    pub fn add_if_known(&mut self, labels: Labels, value: Option<f64>) -> fmt::Result {
        match value {
            Some(value) => self.add(labels, value),
            None => Ok(()),
        }
    }
}
