//! What a call is about.

use std::fmt;

/// A kind of object, or one object, as both a URL and RBAC name it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Target {
    api_version: String,
    resource: String,
    namespace: Option<String>,
    name: Option<String>,
    subresource: Option<&'static str>,
    query: Vec<(&'static str, String)>,
}

impl Target {
    /// All objects of a kind, such as `("v1", "nodes")` or `("batch/v1", "jobs")`.
    pub fn all(api_version: &str, resource: &str) -> Self {
        Self {
            api_version: api_version.into(),
            resource: resource.into(),
            ..Self::default()
        }
    }

    /// One node.
    pub fn node(name: &str) -> Self {
        Self::all("v1", "nodes").named(name)
    }

    /// One pod.
    pub fn pod(namespace: &str, name: &str) -> Self {
        Self::all("v1", "pods").within(namespace).named(name)
    }

    /// Only those in this namespace.
    pub fn within(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Only the one of this name.
    pub fn named(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// A part of the object, such as `status` or `eviction`.
    pub fn subresource(mut self, subresource: &'static str) -> Self {
        self.subresource = Some(subresource);
        self
    }

    /// Adds a parameter, such as `fieldSelector`.
    pub fn with(mut self, parameter: &'static str, value: impl Into<String>) -> Self {
        self.query.push((parameter, value.into()));
        self
    }

    /// Lets the API server answer from its cache, which may be a little behind.
    pub fn cached(self) -> Self {
        self.with("resourceVersion", "0")
    }

    /// The URL after the server's.
    pub(super) fn path(&self) -> String {
        let is_core = !self.api_version.contains('/');
        let mut segments = vec![if is_core { "api" } else { "apis" }];
        segments.extend(self.api_version.splitn(2, '/'));
        if let Some(namespace) = &self.namespace {
            segments.extend(["namespaces", namespace]);
        }
        segments.push(&self.resource);
        segments.extend(self.name.as_deref());
        segments.extend(self.subresource);

        let mut path = String::new();
        for segment in segments {
            path.push('/');
            path.extend(form_urlencoded::byte_serialize(segment.as_bytes()));
        }
        if !self.query.is_empty() {
            let mut query = form_urlencoded::Serializer::new(String::new());
            path = format!("{path}?{}", query.extend_pairs(&self.query).finish());
        }
        path
    }
}

/// Such as `nodes/status n1`, or `pods ml/train-0`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource)?;
        if let Some(subresource) = self.subresource {
            write!(f, "/{subresource}")?;
        }
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}"),
            (Some(namespace), None) => write!(f, " in {namespace}"),
            (None, Some(name)) => write!(f, " {name}"),
            (None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path() {
        let pod = Target::pod("ml", "../x?watch=1").subresource("eviction");
        assert_eq!(
            pod.path(),
            "/api/v1/namespaces/ml/pods/..%2Fx%3Fwatch%3D1/eviction"
        );
        let jobs = Target::all("batch/v1", "jobs").with("labelSelector", "a=b&c");
        assert_eq!(jobs.path(), "/apis/batch/v1/jobs?labelSelector=a%3Db%26c");
    }
}
