//! Runs a kubeconfig's credential plugin, as EKS, GKE, AKS and OIDC logins have.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::credential::Credential;

/// A user's `exec` in a kubeconfig.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    api_version: String,
    command: PathBuf,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Deserialize)]
struct Answer {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Plugin {
    /// Runs it, with no deadline and the caller's standard error, since it may have a person log
    /// in. `directory` is the kubeconfig's.
    pub fn credential(&self, directory: &Path) -> Result<Credential> {
        let name = self.command.display();
        let output = self.command(directory).output();
        let output = output.with_context(|| format!("cannot run the kubeconfig's {name}"))?;
        ensure!(
            output.status.success(),
            "the kubeconfig's {name} ended with {}",
            output.status
        );
        // The parser's error could quote the secret.
        let answer = serde_json::from_slice(&output.stdout).ok();
        let Answer { status } = answer.with_context(|| format!("{name} gave no credential"))?;
        let pair = status.client_certificate_data.zip(status.client_key_data);
        Ok(Credential {
            token: status.token,
            token_file: None,
            certificate: pair.map(|(chain, key)| (chain.into(), key.into())),
        })
    }

    fn command(&self, directory: &Path) -> Command {
        let is_bare_name = self.command.components().count() == 1;
        let mut command = if is_bare_name {
            Command::new(&self.command)
        } else {
            Command::new(directory.join(&self.command))
        };
        let request = json!({
            "apiVersion": self.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": false},
        });
        command
            .args(self.args.iter().flatten())
            .envs(self.env.iter().flatten().map(|it| (&it.name, &it.value)))
            .env("KUBERNETES_EXEC_INFO", request.to_string())
            .stdin(Stdio::null())
            .stderr(Stdio::inherit());
        command
    }
}
