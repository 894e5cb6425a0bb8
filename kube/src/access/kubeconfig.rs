//! Reads kubeconfig files. Of several, the first that has a name or a current context wins.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::credential::Credential;
use super::exec::Plugin;
use super::server::Access;

const LARGEST_FILE: u64 = 16 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
    /// Where the file is, from which its relative paths start.
    #[serde(skip)]
    directory: PathBuf,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(alias = "context", alias = "cluster", alias = "user")]
    entry: T,
}

#[derive(Deserialize)]
struct Context {
    cluster: String,
    user: Option<String>,
    namespace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    server: String,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
    #[serde(default)]
    insecure_skip_tls_verify: bool,
    tls_server_name: Option<String>,
    proxy_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    token: Option<String>,
    #[serde(rename = "tokenFile")]
    token_file: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    exec: Option<Plugin>,
    auth_provider: Option<IgnoredAny>,
    #[serde(rename = "as")]
    impersonates: Option<IgnoredAny>,
}

/// The access that this context gives, or else the current one.
pub fn read(paths: &[PathBuf], context: Option<&str>) -> Result<Access> {
    let names: Vec<_> = paths.iter().map(|it| it.display().to_string()).collect();
    let access = read_files(paths).and_then(|files| access_in(&files, context));
    access.with_context(|| format!("cannot use the kubeconfig {}", names.join(":")))
}

fn read_files(paths: &[PathBuf]) -> Result<Vec<Kubeconfig>> {
    let mut files = Vec::new();
    for path in paths {
        let bytes = match gpuvet_os::file::read(path, LARGEST_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && paths.len() > 1 => continue,
            read => read?,
        };
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        let file: Option<Kubeconfig> = serde_yaml_ng::from_str(&text)?;
        files.push(Kubeconfig {
            directory: path.parent().unwrap_or(path).into(),
            ..file.unwrap_or_default()
        });
    }
    Ok(files)
}

fn access_in(files: &[Kubeconfig], context: Option<&str>) -> Result<Access> {
    let mut current = files.iter().filter_map(|it| it.current_context.as_deref());
    let current = context.or_else(|| current.find(|name| !name.is_empty()));
    let current = current.context("it has no current-context")?;
    let (context, _) = look_up(files, |file| &file.contexts, "context", current)?;

    let credential = match context.user.as_deref() {
        None | Some("") => Credential::default(),
        Some(name) => {
            let (user, directory) = look_up(files, |file| &file.users, "user", name)?;
            user.credential(directory)?
        }
    };
    let (cluster, directory) = look_up(files, |file| &file.clusters, "cluster", &context.cluster)?;
    let (data, path) = (
        &cluster.certificate_authority_data,
        &cluster.certificate_authority,
    );
    Ok(Access {
        server: cluster.server.trim_end_matches('/').into(),
        authority: data_or_file(data, path, directory).context("certificate-authority")?,
        skips_verification: cluster.insecure_skip_tls_verify,
        server_name: cluster.tls_server_name.clone().filter(|it| !it.is_empty()),
        proxy: cluster.proxy_url.clone(),
        namespace: context.namespace.clone().filter(|name| !name.is_empty()),
        credential,
    })
}

/// Returns the entry, and the directory of its file.
fn look_up<'a, T>(
    files: &'a [Kubeconfig],
    list: fn(&Kubeconfig) -> &Option<Vec<Named<T>>>,
    kind: &str,
    name: &str,
) -> Result<(&'a T, &'a Path)> {
    for file in files {
        if let Some(named) = list(file).iter().flatten().find(|it| it.name == name) {
            return Ok((&named.entry, &file.directory));
        }
    }
    bail!("it has no {kind} named {name:?}")
}

impl User {
    fn credential(&self, directory: &Path) -> Result<Credential> {
        ensure!(
            self.auth_provider.is_none(),
            "its user has an auth-provider; use the provider's exec plugin"
        );
        // To ignore this would be to act with other rights than `kubectl` has.
        ensure!(
            self.impersonates.is_none(),
            "its user acts as another, which gpuvet cannot do"
        );
        if let Some(plugin) = &self.exec {
            return plugin.credential(directory);
        }
        let (data, path) = (&self.client_certificate_data, &self.client_certificate);
        let chain = data_or_file(data, path, directory).context("client-certificate")?;
        let key = data_or_file(&self.client_key_data, &self.client_key, directory);
        let key = key.context("client-key")?;
        ensure!(
            chain.is_some() == key.is_some(),
            "its user needs both client-certificate and client-key"
        );
        Ok(Credential {
            token: self.token.clone(),
            token_file: self.token_file.as_ref().map(|path| directory.join(path)),
            certificate: chain.zip(key),
        })
    }
}

fn data_or_file(
    data: &Option<String>,
    path: &Option<PathBuf>,
    directory: &Path,
) -> Result<Option<Vec<u8>>> {
    if let Some(data) = data.as_ref().filter(|data| !data.is_empty()) {
        let data: String = data.split_whitespace().collect();
        return Ok(Some(BASE64_STANDARD.decode(data)?));
    }
    let Some(path) = path.as_ref().map(|path| directory.join(path)) else {
        return Ok(None);
    };
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(bytes))
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::*;

    const PLAIN: &str = "\
current-context: lab
contexts:
- name: lab
  context: {cluster: lab, user: admin, namespace: ml}
clusters:
- name: lab
  cluster: {server: 'https://api.example:6443/', certificate-authority-data: UEVN}
users:
- name: admin
  user: {token: secret}
";

    fn read_texts(texts: &[&str]) -> Result<Access> {
        let directory = tempfile::tempdir().unwrap();
        let mut paths = Vec::new();
        for (number, text) in texts.iter().enumerate() {
            paths.push(directory.path().join(number.to_string()));
            fs::write(&paths[number], text).unwrap();
        }
        read(&paths, None)
    }

    #[test]
    fn other_spellings_give_the_same_access() {
        let value: serde_json::Value = serde_yaml_ng::from_str(PLAIN).unwrap();
        let spellings = [
            PLAIN.to_owned(),
            PLAIN.replace('\n', "\r\n"),
            format!("\u{feff}{PLAIN}"),
            format!("---\n# The lab\npreferences: {{}}\n{PLAIN}"),
            value.to_string(),
        ];
        for text in spellings {
            let access = read_texts(&[&text]).unwrap();
            assert_eq!(access.server, "https://api.example:6443");
            assert_eq!(access.authority.unwrap(), b"PEM");
            assert_eq!(access.namespace.unwrap(), "ml");
            assert_eq!(access.credential.token().unwrap().unwrap(), "secret");
        }
    }

    #[test]
    fn of_several_files_the_first_with_a_name_wins() {
        let first =
            "current-context: ''\nclusters: null\nusers: [{name: admin, user: {token: new}}]";
        let access = read_texts(&["", first, PLAIN]).unwrap();
        assert_eq!(access.credential.token().unwrap().unwrap(), "new");
    }

    #[test]
    fn a_plugin_gives_the_token() {
        let plugin = r#"{exec: {apiVersion: client.authentication.k8s.io/v1, command: sh,
            env: [{name: WORD, value: fresh}],
            args: [-c, 'echo "{\"status\": {\"token\": \"$WORD\"}}"']}}"#;
        let access = read_texts(&[&PLAIN.replace("{token: secret}", plugin)]).unwrap();
        assert_eq!(access.credential.token().unwrap().unwrap(), "fresh");
    }

    #[test]
    fn a_mistake_is_named() {
        for (right, wrong, cause) in [
            ("current-context: lab", "", "no current-context"),
            ("user: admin", "user: root", "no user named \"root\""),
            ("UEVN", "'!'", "certificate-authority"),
            ("token: secret", "client-key-data: UEVN", "needs both"),
            ("token: secret", "as: someone", "acts as another"),
        ] {
            let error = read_texts(&[&PLAIN.replace(right, wrong)]).err().unwrap();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
