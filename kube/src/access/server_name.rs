//! A kubeconfig's `tls-server-name`, as tunnels and Teleport need it.

use http::Uri;
use ureq::unversioned::transport::{
    ConnectProxyConnector, ConnectionDetails, Connector, RustlsConnector, TcpConnector, Transport,
};

/// Connects to `server`, but asks for the certificate of the host in `name`, and checks for that.
pub fn connector(server: Uri, name: Uri) -> impl Connector {
    let tls = RustlsConnector::default();
    ().chain(ConnectProxyConnector::default())
        .chain(TcpConnector::default())
        .chain(TlsByName { server, name, tls })
}

#[derive(Debug)]
struct TlsByName {
    server: Uri,
    name: Uri,
    tls: RustlsConnector,
}

impl<In: Transport> Connector<In> for TlsByName {
    type Out = <RustlsConnector as Connector<In>>::Out;

    fn connect(
        &self,
        details: &ConnectionDetails,
        chained: Option<In>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        // The connection to a proxy comes this way too.
        if !details.needs_tls() || details.uri.authority() != self.server.authority() {
            return self.tls.connect(details, chained);
        }
        let renamed = ConnectionDetails {
            uri: &self.name,
            addrs: details.addrs.clone(),
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        self.tls.connect(&renamed, chained)
    }
}
