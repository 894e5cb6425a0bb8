//! Chooses the proxy as `kubectl` does. ureq's own choice knows no ranges of addresses, which is
//! how clusters keep their API server from a proxy.

use std::env;
use std::net::IpAddr;

use anyhow::{Context as _, Result, ensure};
use http::Uri;
use ureq::{Proxy, ProxyProtocol};

/// The proxy that the kubeconfig has `named`, or else the environment's for this server.
pub fn to(server: &Uri, named: Option<&str>) -> Result<Option<Proxy>> {
    let variable = |name: &str| {
        let mut values = [name.into(), name.to_lowercase()].into_iter().map(env::var);
        values.find_map(|value| value.ok().filter(|it| !it.is_empty()))
    };
    let (source, url) = match named.filter(|url| !url.is_empty()) {
        Some(url) => ("the kubeconfig's proxy-url", Some(url.into())),
        None if is_direct(server, &variable("NO_PROXY").unwrap_or_default()) => return Ok(None),
        None if server.scheme_str() == Some("http") => ("HTTP_PROXY", variable("HTTP_PROXY")),
        None => ("HTTPS_PROXY", variable("HTTPS_PROXY")),
    };
    let Some(url) = url else {
        return Ok(None);
    };
    let proxy = Proxy::new(&url).with_context(|| format!("{source} is wrong"))?;
    // ureq would panic.
    ensure!(
        matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https),
        "{source} is a SOCKS proxy, and gpuvet can use only HTTP and HTTPS ones"
    );
    Ok(Some(proxy))
}

fn is_direct(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let host = host.trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>().ok();
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let covers = |entry: &str| match address {
        _ if entry == "*" => true,
        Some(address) => is_in_range(address, entry) == Some(true),
        None => is_in_domain(host, entry),
    };
    let no_proxy = no_proxy.to_lowercase();
    let mut entries = no_proxy.split(',').map(str::trim);
    host == "localhost"
        || address.is_some_and(|it| it.is_loopback())
        || entries.any(|entry| covers(entry) || entry.strip_suffix(&port).is_some_and(covers))
}

/// `example.com` has itself and the names below it, and `.example.com` only those.
fn is_in_domain(host: &str, domain: &str) -> bool {
    let parent = domain.trim_start_matches(['*', '.']);
    host == domain || (!parent.is_empty() && host.ends_with(&format!(".{parent}")))
}

/// `None` unless `range` is an address of the same family, or such as `10.96.0.0/12`.
fn is_in_range(address: IpAddr, range: &str) -> Option<bool> {
    let (first, bits) = range.split_once('/').unwrap_or((range, "128"));
    let (same_bits, all_bits) = match (address, first.trim_matches(['[', ']']).parse().ok()?) {
        (IpAddr::V4(a), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 32),
        (IpAddr::V6(a), IpAddr::V6(b)) => ((a.to_bits() ^ b.to_bits()).leading_zeros(), 128),
        _ => return None,
    };
    Some(same_bits >= bits.parse::<u32>().ok()?.min(all_bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_does_to_kubectl() {
        for (host, no_proxy, expected) in [
            ("10.96.0.1", ".svc, 10.96.0.0/12", true),
            ("10.112.0.1", "10.96.0.0/12,10.112.0.2,", false),
            ("10.96.0.1", "10.96.0.1:443", true),
            ("[fd00::1]", "10.0.0.0/0,fd00::/64", true),
            ("127.0.0.1:6443", "", true),
            ("localhost:6443", "", true),
            ("api.example.com", "Example.com", true),
            ("api.example.com", "*", true),
            ("example.com", ".example.com", false),
            ("myexample.com", "example.com,", false),
        ] {
            let server = Uri::try_from(format!("https://{host}")).unwrap();
            assert_eq!(is_direct(&server, no_proxy), expected, "{host} {no_proxy}");
        }
    }

    #[test]
    fn a_socks_proxy_is_refused_by_name() {
        let server = Uri::from_static("https://api.example");
        let error = to(&server, Some("socks5://localhost:1080")).unwrap_err();
        assert!(error.to_string().contains("proxy-url is a SOCKS proxy"));
    }
}
