//! What proves to the API server who is calling.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context as _, Result};

/// A token, a client certificate, both or neither. It has no `Debug`, so that no log can show it.
#[derive(Default)]
pub struct Credential {
    /// The token, unless it is in a file.
    pub token: Option<String>,
    /// A file that has the token, which the kubelet replaces before it expires.
    pub token_file: Option<PathBuf>,
    /// The certificate and its key, as PEM.
    pub certificate: Option<(Vec<u8>, Vec<u8>)>,
}

impl Credential {
    /// The token as it is now.
    pub fn token(&self) -> Result<Option<String>> {
        let Some(path) = &self.token_file else {
            return Ok(self.token.clone());
        };
        let token = fs::read_to_string(path);
        let token = token.with_context(|| format!("cannot read the token {}", path.display()))?;
        Ok(Some(token.trim().into()))
    }
}
