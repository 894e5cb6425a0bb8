//! Reads `sacct --json` one job at a time, since the whole can be many gigabytes.
//!
//! sacct passes on the bytes of a name as they are, so every text from a user is read as bytes.

use std::fmt;
use std::io::{BufRead, BufReader};

use anyhow::{Result, anyhow, ensure};
use bstr::BString;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Number;

use super::builder::ExportBuilder;
use super::job_row::{Texts, Values};
use super::job_state;
use super::job_times::JobTimes;
use super::json_limits::LimitedJson;
use super::notes::shortened;
use super::tres::Tres;
use crate::calendar::UnixSecs;

/// Slurm's "no value". The one number above it in 32 bits is its "infinite".
const NO_VALUE: UnixSecs = 0xffff_fffe;

/// One job, as far as it matters here.
#[derive(Deserialize)]
struct Job {
    job_id: u64,
    time: Times,
    tres: Resources,
    name: Option<BString>,
    user: Option<BString>,
    account: Option<BString>,
    qos: Option<BString>,
    partition: Option<BString>,
    nodes: Option<BString>,
    state: Option<State>,
    comment: Option<Comments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Times {
    submission: Time,
    eligible: Time,
    start: Time,
    end: Time,
    elapsed: Option<u32>,
}

#[derive(Deserialize)]
struct Resources {
    allocated: Option<Vec<Resource>>,
    requested: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
struct Resource {
    r#type: BString,
    name: Option<BString>,
    /// Null where it was not measured.
    count: Option<Number>,
}

#[derive(Deserialize)]
struct State {
    #[serde(default)]
    current: StateName,
}

#[derive(Default, Deserialize)]
struct Comments {
    system: Option<BString>,
    administrator: Option<BString>,
    job: Option<BString>,
}

impl Job {
    fn add_to(self, export: &mut ExportBuilder) -> Result<(), String> {
        let state = self.state.map(|state| state.current.0).unwrap_or_default();
        let values = Values {
            ending: job_state::ending(state.as_bytes())?,
            submitted: self.time.submission.0,
            times: JobTimes {
                eligible: self.time.eligible.0,
                start: self.time.start.0,
                end: self.time.end.0,
                elapsed: self.time.elapsed,
                is_from_other_zone: false,
            },
            allocated: Some(tres(self.tres.allocated)?),
            requested: tres(self.tres.requested)?,
        };

        let id = self.job_id.to_string();
        let comments = self.comment.unwrap_or_default();
        let texts = Texts {
            id: id.as_bytes(),
            name: text(&self.name),
            user: text(&self.user),
            account: text(&self.account),
            qos: text(&self.qos),
            partition: text(&self.partition),
            nodes: text(&self.nodes),
            lists_all_nodes: self.nodes.is_some(),
            comments: [&comments.system, &comments.administrator, &comments.job].map(text),
        };
        let added = export.add_job(&texts, &values, None);
        added.map_err(|error| format!("job {id}: {error:#}"))
    }
}

/// An instant, which a release writes bare or as the `number` of an object.
#[derive(Default)]
struct Time(Option<UnixSecs>);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Time {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("seconds since 1970")
    }

    fn visit_u64<E>(self, seconds: u64) -> Result<Self, E> {
        let time = seconds.try_into().ok();
        Ok(Self(time.filter(|time| (1..NO_VALUE).contains(time))))
    }

    fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<Self, E> {
        self.visit_u64(seconds.try_into().unwrap_or(0))
    }

    /// A data frame writes a whole number as 1772366700.0.
    fn visit_f64<E: de::Error>(self, seconds: f64) -> Result<Self, E> {
        self.visit_u64(seconds as u64)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            if key == "number" {
                self = object.next_value()?;
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

/// The state that sacct's tables show, which a release writes bare or in a list.
#[derive(Default)]
struct StateName(String);

impl<'de> Deserialize<'de> for StateName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for StateName {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the state of a job")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self, E> {
        Ok(Self(name.into()))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    /// The base state comes first. The flags for a requeue and a resize take its place.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let mut name: String = list.next_element()?.unwrap_or_default();
        while let Some(flag) = list.next_element::<String>()? {
            if flag.starts_with("REQUEUE") || flag == "RESIZING" {
                name = flag;
            }
        }
        Ok(Self(name))
    }
}

fn text(field: &Option<BString>) -> &[u8] {
    field.as_ref().map_or(b"", |text| text)
}

fn tres(list: Option<Vec<Resource>>) -> Result<Tres, String> {
    let mut tres = Tres::default();
    for resource in list.unwrap_or_default() {
        let Some(count) = resource.count else {
            continue;
        };
        let mut full_name = resource.r#type;
        if let Some(name) = resource.name
            && !name.is_empty()
        {
            full_name.push(b'/');
            full_name.extend_from_slice(&name);
        }
        tres.add(&full_name, count.to_string().as_bytes())?;
    }
    Ok(tres)
}

/// Visits the document and then its list of jobs, and adds each job as soon as it has been read.
struct JobsVisitor<'a> {
    export: &'a mut ExportBuilder,
}

impl<'de> Visitor<'de> for JobsVisitor<'_> {
    /// Whether there was a list of jobs.
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the output of sacct --json")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut document: A) -> Result<bool, A::Error> {
        let mut has_jobs = false;
        while let Some(key) = document.next_key::<String>()? {
            if key == "jobs" {
                has_jobs |= document.next_value_seed(JobsVisitor {
                    export: self.export,
                })?;
            } else if key == "apiVersion" {
                let advice = "only `gpuvet size --kubectl` reads Kubernetes's objects, as found";
                return Err(de::Error::custom(advice));
            } else {
                document.next_value::<IgnoredAny>()?;
            }
        }
        Ok(has_jobs)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<bool, A::Error> {
        while let Some(job) = jobs.next_element::<Job>()? {
            job.add_to(self.export).map_err(de::Error::custom)?;
        }
        Ok(true)
    }
}

impl<'de> DeserializeSeed<'de> for JobsVisitor<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Adds the jobs of one document, or of several that were joined end to end.
pub(super) fn read(text: &mut dyn BufRead, export: &mut ExportBuilder) -> Result<()> {
    // serde_json reads byte by byte, which is fast only on a `BufReader` that it can see.
    let text = BufReader::new(LimitedJson::new(text));
    let mut documents = serde_json::Deserializer::from_reader(text);
    let explain = |error: serde_json::Error| anyhow!("{}", shortened(&error.to_string()));
    loop {
        let read = JobsVisitor { export }.deserialize(&mut documents);
        ensure!(
            read.map_err(explain)?,
            "it has no `jobs`, so it is not the output of sacct --json"
        );
        match documents.end() {
            Ok(()) => return Ok(()),
            Err(error) if error.is_io() => return Err(explain(error)),
            Err(_) => {}
        }
    }
}
