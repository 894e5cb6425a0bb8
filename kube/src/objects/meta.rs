//! What every object has.

use std::collections::BTreeMap;

use gpuvet_model::types::time::UnixTime;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// An object's `metadata`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectMeta {
    /// A later object may have the same.
    pub name: String,
    /// Empty for a node.
    pub namespace: String,
    /// No other object ever has the same.
    pub uid: String,
    /// It changes with each write.
    pub resource_version: String,
    /// By the API server's clock.
    pub creation_timestamp: Option<Time>,
    /// Set once someone has asked for it to be deleted.
    pub deletion_timestamp: Option<Time>,
    /// What selectors go by.
    pub labels: BTreeMap<String, String>,
    /// Free text.
    pub annotations: BTreeMap<String, String>,
    /// What has made it.
    pub owner_references: Vec<OwnerReference>,
    /// Who has set which field.
    pub managed_fields: Vec<Manager>,
}

impl ObjectMeta {
    /// The value of a label, if it has that.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// The text of an annotation, if it has that.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// An object that another belongs to.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    /// Such as `batch/v1`.
    pub api_version: String,
    /// Such as `Job`.
    pub kind: String,
    /// Its name, in the same namespace.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// It is the one owner that manages the object.
    pub controller: bool,
}

/// A time as the API writes it. [`UnixTime`] prints in that form.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "Timestamp")]
pub struct Time(pub UnixTime);

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(UnixTime(time.as_millisecond().try_into().unwrap_or(0)))
    }
}

/// A client that has written to the object. The API server keeps this record itself.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Manager {
    /// What the client calls itself, such as `kubectl`.
    #[serde(rename = "manager")]
    pub name: String,
    /// When it last changed a field, by the API server's clock.
    pub time: Option<Time>,
    #[serde(rename = "fieldsV1")]
    fields: Fields,
}

impl Manager {
    /// Whether it has set a node's `spec.unschedulable`.
    pub fn has_set_cordon(&self) -> bool {
        self.fields.spec.unschedulable.is_some()
    }

    /// Whether it has set a node's `gpuvet/reason`.
    pub fn has_set_reason(&self) -> bool {
        self.fields.metadata.annotations.reason.is_some()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:metadata")]
    metadata: MetadataFields,
    #[serde(rename = "f:spec")]
    spec: SpecFields,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
struct MetadataFields {
    #[serde(default, rename = "f:annotations")]
    annotations: AnnotationFields,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
struct AnnotationFields {
    #[serde(rename = "f:gpuvet/reason")]
    reason: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
struct SpecFields {
    #[serde(rename = "f:unschedulable")]
    unschedulable: Option<IgnoredAny>,
}
