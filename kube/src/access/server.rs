//! One API server, and the connections to it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use http::Uri;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;

use super::credential::Credential;
use super::{proxy, server_name};

/// The API server closes a connection that has been idle for 90 s.
const KEEP_CONNECTION: Duration = Duration::from_secs(80);
/// A watch's own deadline is minutes away.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each connection has two such buffers. ureq's own are four times as large.
const BUFFER: usize = 32 << 10;

/// All that it takes to call one API server.
#[derive(Default)]
pub struct Access {
    /// Such as `https://10.96.0.1:443`, with no slash at its end.
    pub server: String,
    /// Who signs the server's certificate, as PEM. `None` for the host's own authorities.
    pub authority: Option<Vec<u8>>,
    /// The kubeconfig says not to check that certificate.
    pub skips_verification: bool,
    /// The name in that certificate, if it is not the one in `server`.
    pub server_name: Option<String>,
    /// The proxy that the kubeconfig names. Without one, `HTTPS_PROXY` and `NO_PROXY` count.
    pub proxy: Option<String>,
    /// The namespace of the kubeconfig's context, or the pod's.
    pub namespace: Option<String>,
    /// Who is calling.
    pub credential: Credential,
}

impl Access {
    /// Makes a pool of connections. None is opened yet.
    pub(crate) fn agent(&self) -> Result<Agent> {
        // The other provider, AWS-LC, would add minutes of C to every build of gpuvet.
        #[allow(deprecated)]
        let provider = Arc::new(ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(self.roots()?)
            .client_cert(self.client_certificate(&provider)?)
            .disable_verification(self.skips_verification)
            .unversioned_rustls_crypto_provider(provider);
        let server = Uri::try_from(&self.server);
        let server = server.with_context(|| format!("the server {:?} is no URL", self.server))?;
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy::to(&server, self.proxy.as_deref())?)
            .user_agent(concat!("gpuvet/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .max_idle_age(KEEP_CONNECTION)
            .input_buffer_size(BUFFER)
            .output_buffer_size(BUFFER)
            .build();
        let Some(name) = &self.server_name else {
            return Ok(config.new_agent());
        };
        let name = Uri::try_from(format!("https://{name}"));
        let name = name.context("the kubeconfig's tls-server-name is wrong")?;
        let connector = server_name::connector(server, name);
        Ok(Agent::with_parts(
            config,
            connector,
            DefaultResolver::default(),
        ))
    }

    fn roots(&self) -> Result<RootCerts> {
        let roots = match &self.authority {
            Some(pem) => certificates(pem).context("the certificate authority is wrong")?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        Ok(RootCerts::new_with_certs(&for_ureq(&roots)))
    }

    fn client_certificate(&self, provider: &CryptoProvider) -> Result<Option<ClientCert>> {
        let Some((chain, key)) = &self.credential.certificate else {
            return Ok(None);
        };
        let chain = certificates(chain).context("the client certificate is wrong")?;
        let parsed_key = PrivateKeyDer::from_pem_slice(key).context("the client key is wrong")?;
        // ureq would panic at such a pair.
        CertifiedKey::from_der(chain.clone(), parsed_key, provider)
            .context("the client key cannot be used with the client certificate")?;
        let key = PrivateKey::from_pem(key)?;
        Ok(Some(ClientCert::new_with_certs(&for_ureq(&chain), key)))
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    ensure!(!all.is_empty(), "it has no certificate in PEM");
    Ok(all)
}

fn for_ureq(certificates: &[CertificateDer]) -> Vec<Certificate<'static>> {
    let convert = |der: &CertificateDer| Certificate::from_der(der).to_owned();
    certificates.iter().map(convert).collect()
}
