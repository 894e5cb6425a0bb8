//! The objects of Kubernetes, as far as they matter here. Any field may be missing or null.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::calendar::UnixSecs;

/// An object whose kind is yet to say what its parts are. The kind may come after them.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Unparsed {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub metadata: Option<Box<RawValue>>,
    pub spec: Option<Box<RawValue>>,
    pub status: Option<Box<RawValue>>,
}

/// The kinds that are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Job,
    Pod,
    ClaimTemplate,
}

impl Unparsed {
    /// `None` for any other kind.
    pub fn kind(&self) -> Option<Kind> {
        let version = self.api_version.as_deref();
        match self.kind.as_deref() {
            Some("Pod") => Some(Kind::Pod),
            // Volcano has a Job of its own.
            Some("Job") if version.is_none_or(|it| it.starts_with("batch/")) => Some(Kind::Job),
            Some("ResourceClaimTemplate") => Some(Kind::ClaimTemplate),
            Some(_) => None,
            None => self.kind_by_spec(),
        }
    }

    /// The API server gives the items of a `JobList` or a `PodList` no kind.
    fn kind_by_spec(&self) -> Option<Kind> {
        let spec: BTreeMap<String, IgnoredAny> = parse("spec", &self.spec).ok()?;
        let kinds = [
            ("containers", Kind::Pod),
            ("parallelism", Kind::Job),
            ("spec", Kind::ClaimTemplate),
        ];
        let (_, kind) = kinds.into_iter().find(|(key, _)| spec.contains_key(*key))?;
        Some(kind)
    }
}

/// Parses the part of an object that has this name.
pub(super) fn parse<T: DeserializeOwned + Default>(
    name: &str,
    part: &Option<Box<RawValue>>,
) -> Result<T, String> {
    let Some(part) = part else {
        return Ok(T::default());
    };
    serde_json::from_str(part.get()).map_err(|error| {
        // That place is within the part, and not within the file.
        let place = format!(" at line {} column {}", error.line(), error.column());
        format!(
            "its {name} has {}",
            error.to_string().trim_end_matches(&place)
        )
    })
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// Declares parts of objects.
macro_rules! parts {
    ($($(#[$doc:meta])* $name:ident { $($key:ident: $type:ty,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name {
            $(#[serde(deserialize_with = "or_default")] pub $key: $type,)+
        }
    )+};
}

/// An instant. `None` also for the start of 1970, which the kubelet writes where it knows none.
#[derive(Clone, Copy, Default)]
pub(super) struct Time(pub Option<UnixSecs>);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        let Ok(time) = text.parse::<Timestamp>() else {
            let expected = "a time such as 2026-03-02T14:00:00Z";
            return Err(de::Error::invalid_value(
                de::Unexpected::Str(&text),
                &expected,
            ));
        };
        let seconds = UnixSecs::try_from(time.as_second()).ok();
        Ok(Self(seconds.filter(|&seconds| seconds > 0)))
    }
}

pub(super) type Labels = BTreeMap<String, String>;

parts! {
    Metadata {
        name: String,
        namespace: String,
        uid: String,
        resource_version: String,
        creation_timestamp: Time,
        deletion_timestamp: Time,
        deletion_grace_period_seconds: u32,
        labels: Labels,
        owner_references: Vec<OwnerReference>,
    }
    OwnerReference {
        name: String,
        uid: String,
        controller: bool,
    }
    Condition {
        r#type: String,
        status: String,
        reason: String,
        last_transition_time: Time,
    }

    JobSpec {
        parallelism: Option<u32>,
        completions: Option<u32>,
        suspend: bool,
        template: PodTemplate,
    }
    PodTemplate {
        metadata: Metadata,
        spec: PodSpec,
    }
    JobStatus {
        start_time: Time,
        completion_time: Time,
        active: u32,
        ready: Option<u32>,
        succeeded: u32,
        failed: u32,
        conditions: Vec<Condition>,
    }

    PodSpec {
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resource_claims: Vec<PodClaim>,
        node_selector: Labels,
        priority_class_name: String,
        scheduling_gates: Vec<IgnoredAny>,
    }
    Container {
        resources: Resources,
        restart_policy: String,
    }
    /// A quantity is a string, or in a file that has been through YAML maybe a number.
    Resources {
        limits: BTreeMap<String, Value>,
        requests: BTreeMap<String, Value>,
    }
    PodClaim {
        resource_claim_template_name: String,
    }
    PodStatus {
        phase: String,
        reason: String,
        start_time: Time,
        conditions: Vec<Condition>,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus {
        state: ContainerState,
    }
    ContainerState {
        terminated: Terminated,
    }
    Terminated {
        finished_at: Time,
    }

    ClaimTemplateSpec {
        spec: ClaimSpec,
    }
    ClaimSpec {
        devices: DeviceClaim,
    }
    DeviceClaim {
        requests: Vec<DeviceRequest>,
    }
    /// From `v1beta2` on, the other fields are under `exactly`.
    DeviceRequest {
        exactly: Option<Box<DeviceRequest>>,
        device_class_name: String,
        allocation_mode: String,
        count: Option<u32>,
    }
}

/// The condition of this type, if it holds.
pub(super) fn holding<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    let mut conditions = conditions.iter();
    conditions.find(|condition| condition.r#type == name && condition.status == "True")
}

/// When the last of the conditions changed.
pub(super) fn last_change(conditions: &[Condition]) -> Option<UnixSecs> {
    let times = conditions.iter().map(|it| it.last_transition_time.0);
    times.max().flatten()
}
