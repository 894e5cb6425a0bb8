//! Picks the socket at which a job's RAS listens.
//!
//! The address comes from the kernel's table of the job's own sockets. A user's `NCCL_RAS_ADDR`
//! only says which port is NCCL's, and so cannot send gpuvet anywhere else.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::NoAnswer;

/// NCCL's own port, which is below the range that the kernel hands out.
pub const USUAL_PORT: u16 = 28028;
/// `TCP_LISTEN`.
const LISTENING: &str = "0A";

/// A listening TCP socket.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Listener {
    /// What it is bound to.
    pub address: SocketAddr,
    /// The number by which processes' descriptors name it.
    pub inode: u64,
}

/// Where to connect.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Target {
    /// An address of this host, in the job's network namespace.
    pub address: SocketAddr,
    /// How many ranks share it. Each connection reaches one of them.
    pub listeners: usize,
}

impl Listener {
    /// Reads a row of `/proc/net/tcp` or `tcp6`. `None` unless its socket is listening.
    pub fn parse(row: &str) -> Option<Self> {
        let fields: Vec<&str> = row.split_ascii_whitespace().collect();
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = fields[..] else {
            return None;
        };
        let (address, port) = local.split_once(':')?;
        let port = u16::from_str_radix(port, 16).ok()?;
        Some(Self {
            address: SocketAddr::new(parse_address(address)?.to_canonical(), port),
            inode: inode.parse().ok()?,
        })
    }

    /// Where to connect to reach this socket, if each that could take the connection is among the
    /// job's `own`. `all` are the listeners of its network namespace.
    pub fn target(self, all: &[Self], own: &BTreeSet<u64>) -> Result<Target, NoAnswer> {
        let bound = self.address.ip();
        let ip = match bound {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            _ => bound,
        };
        // A socket with the very address goes before one that takes any.
        let may_take = |other: IpAddr| other == ip || (bound != ip && other.is_unspecified());

        let mut listeners = 0;
        for other in all {
            if other.address.port() == self.address.port() && may_take(other.address.ip()) {
                if !own.contains(&other.inode) {
                    return Err(NoAnswer::SharedListener);
                }
                listeners += 1;
            }
        }
        let address = SocketAddr::new(ip, self.address.port());
        Ok(Target { address, listeners })
    }
}

/// The port on which NCCL listens in a process with this `NCCL_RAS_ADDR`.
pub fn port(variable: Option<&str>) -> u16 {
    let port = variable.and_then(|it| it.rsplit_once(':')?.1.parse().ok());
    port.unwrap_or(USUAL_PORT)
}

/// The kernel prints each four bytes as a number in this machine's order.
fn parse_address(hex: &str) -> Option<IpAddr> {
    let mut bytes = Vec::new();
    for word in hex.as_bytes().chunks(8) {
        let word = u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    match <[u8; 4]>::try_from(bytes) {
        Ok(short) => Some(short.into()),
        Err(bytes) => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_rows_are_read_in_both_families() {
        for (local, state, expected) in [
            ("0700407F", "0A", Some("127.64.0.7:28028")),
            (
                "00000000000000000000000001000000",
                "0A",
                Some("[::1]:28028"),
            ),
            (
                "0000000000000000FFFF00000100007F",
                "0A",
                Some("127.0.0.1:28028"),
            ),
            ("0100007F", "01", None),
        ] {
            let row = format!("0: {local}:6D7C 00000000:0000 {state} 0:0 00:0 0 1000 0 216 1 0");
            let listener = Listener::parse(&row).map(|it| (it.address.to_string(), it.inode));
            assert_eq!(listener, expected.map(|address| (address.into(), 216)));
        }
    }

    #[test]
    fn no_connection_may_reach_a_socket_outside_the_job() {
        for (own, foreign, expected) in [
            ("127.0.0.1:28028", "127.0.0.1:28028", None),
            ("0.0.0.0:28028", "127.0.0.1:28028", None),
            ("0.0.0.0:28028", "[::]:28028", None),
            (
                "127.64.0.7:28028",
                "127.0.0.1:28028",
                Some("127.64.0.7:28028"),
            ),
            ("[::1]:28028", "[::]:28028", Some("[::1]:28028")),
            ("0.0.0.0:29000", "0.0.0.0:28028", Some("127.0.0.1:29000")),
        ] {
            let all = [(own, 1), (own, 2), (foreign, 3)].map(|(address, inode)| Listener {
                address: address.parse().unwrap(),
                inode,
            });
            let expected = expected.map(|address| Target {
                address: address.parse().unwrap(),
                listeners: 2,
            });
            let target = all[0].target(&all, &[1, 2].into());
            assert_eq!(target, expected.ok_or(NoAnswer::SharedListener), "{own}");
        }
    }

    #[test]
    fn only_the_port_is_taken_from_the_variable() {
        let given = [None, Some("[::1]:29000"), Some("db:22"), Some("nonsense")];
        assert_eq!(given.map(port), [28028, 29000, 22, 28028]);
    }
}
