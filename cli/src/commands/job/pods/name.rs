//! What `gpuvet job` is given on Kubernetes.

use anyhow::{Result, ensure};

const LONGEST: usize = 253;
/// What `kubectl` takes and prints before a name. --namespace reaches a namespace that is so named.
const KINDS: [&str; 3] = ["job.batch/", "job/", "pod/"];

/// Each part is `None` if it was not given.
#[derive(Debug, PartialEq)]
pub struct Name<'a> {
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl<'a> Name<'a> {
    /// Reads `NAME`, `KIND/NAME` or `NAMESPACE/NAME`, and the value of `--namespace`.
    pub fn parse(text: Option<&'a str>, namespace: Option<&'a str>) -> Result<Self> {
        let text = text.map(|text| without_kind(text.trim()));
        let (before, name) = match text.and_then(|text| text.split_once('/')) {
            Some((before, name)) => (Some(before), Some(name)),
            None => (None, text),
        };
        for part in [before, name, namespace].into_iter().flatten() {
            ensure!(
                is_valid(part),
                "expected a name such as train or ml/train, and `{part:.LONGEST$}` is none"
            );
        }
        if let (Some(before), Some(namespace)) = (before, namespace) {
            ensure!(
                before == namespace,
                "`{before}/` and --namespace {namespace} name two namespaces"
            );
        }
        Ok(Self {
            namespace: before.or(namespace),
            name,
        })
    }
}

fn without_kind(text: &str) -> &str {
    let name = KINDS.iter().find_map(|kind| text.strip_prefix(kind));
    name.unwrap_or(text)
}

fn is_valid(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let has_only_allowed = name.chars().all(|c| is_plain(c) || "-.".contains(c));
    name.starts_with(is_plain) && has_only_allowed && name.len() <= LONGEST
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_comes_from_either_place() {
        let (namespace, name) = (Some("ml"), Some("train"));
        for (text, option) in [
            ("ml/train", None),
            ("train", namespace),
            (" ml/train", namespace),
            ("job.batch/train", namespace),
            ("pod/train", namespace),
        ] {
            assert_eq!(
                Name::parse(Some(text), option).unwrap(),
                Name { namespace, name }
            );
        }
        for text in [
            "",
            "/train",
            "ml/",
            "ml/a/b",
            "../x",
            "Train",
            "other/train",
        ] {
            assert!(Name::parse(Some(text), namespace).is_err(), "{text}");
        }
    }
}
