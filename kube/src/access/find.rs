//! Looks for the API server where `kubectl` does.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};

use super::credential::Credential;
use super::kubeconfig;
use super::server::Access;

/// The variable that names kubeconfig files, with colons between them.
pub const KUBECONFIG: &str = "KUBECONFIG";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const SERVICE_HOST: &str = "KUBERNETES_SERVICE_HOST";
const SERVICE_PORT: &str = "KUBERNETES_SERVICE_PORT";

static CHOICE: OnceLock<Choice> = OnceLock::new();

/// What a command line says of the cluster.
#[derive(Default)]
pub struct Choice {
    /// The only kubeconfig to read.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use in place of the current one.
    pub context: Option<String>,
}

/// Has the whole process use this cluster. It counts only before the first call.
pub fn choose(choice: Choice) {
    CHOICE.get_or_init(|| choice);
}

fn choice() -> &'static Choice {
    CHOICE.get_or_init(Choice::default)
}

/// Whether there is a kubeconfig, or this is a pod. It reads no file.
pub fn is_at_hand() -> bool {
    !kubeconfig_files().is_empty() || env::var_os(SERVICE_HOST).is_some()
}

/// Reads the kubeconfig, or else the pod's own credentials.
pub fn find() -> Result<Access> {
    let files = kubeconfig_files();
    let context = choice().context.as_deref();
    if files.is_empty() {
        ensure!(context.is_none(), "--context needs a kubeconfig");
        return of_this_pod();
    }
    kubeconfig::read(&files, context)
}

fn kubeconfig_files() -> Vec<PathBuf> {
    if let Some(file) = &choice().kubeconfig {
        return vec![file.clone()];
    }
    if let Some(list) = env::var_os(KUBECONFIG).filter(|list| !list.is_empty()) {
        let named = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
        return named.collect();
    }
    let usual = env::home_dir().map(|home| home.join(".kube/config"));
    Vec::from_iter(usual.filter(|path| path.exists()))
}

fn of_this_pod() -> Result<Access> {
    let host = env::var(SERVICE_HOST).ok();
    let host = host.context("there is no kubeconfig, and this is no pod; set KUBECONFIG")?;
    let port = env::var(SERVICE_PORT).unwrap_or_else(|_| "443".into());
    let is_ipv6 = host.contains(':');
    let host = if is_ipv6 { format!("[{host}]") } else { host };

    let account = Path::new(SERVICE_ACCOUNT);
    let authority = fs::read(account.join("ca.crt"))
        .with_context(|| format!("this pod has no service account in {SERVICE_ACCOUNT}"))?;
    Ok(Access {
        server: format!("https://{host}:{port}"),
        authority: Some(authority),
        namespace: fs::read_to_string(account.join("namespace")).ok(),
        credential: Credential {
            token_file: Some(account.join("token")),
            ..Credential::default()
        },
        ..Access::default()
    })
}
