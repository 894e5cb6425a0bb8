//! This machine's IP addresses.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

/// All but those of loopback. A kernel without IPv6 has no file for those.
pub fn read(procfs: &Path) -> Vec<IpAddr> {
    let text = |name| fs::read_to_string(procfs.join(name)).unwrap_or_default();
    parse(&text("net/fib_trie"), &text("net/if_inet6"))
}

fn parse(fib_trie: &str, if_inet6: &str) -> Vec<IpAddr> {
    let mut addresses: BTreeSet<IpAddr> = BTreeSet::new();
    // Each leaf of the trie is followed by a line for each of its routes.
    let mut leaf: Option<IpAddr> = None;
    for line in fib_trie.lines().map(str::trim) {
        if let Some(address) = line.strip_prefix("|-- ") {
            leaf = address.parse().ok();
        } else if line == "/32 host LOCAL" {
            addresses.extend(leaf);
        }
    }
    for line in if_inet6.lines() {
        let digits = line.split(' ').next().unwrap_or_default();
        if let Ok(bits) = u128::from_str_radix(digits, 16) {
            addresses.insert(Ipv6Addr::from_bits(bits).into());
        }
    }
    addresses.retain(|address| !address.is_loopback());
    Vec::from_iter(addresses)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_machines_own_addresses_are_read() {
        let fib_trie = "Local:\n  +-- 0.0.0.0/1 2 0 2\n     |-- 10.0.0.0\n        /24 link UNICAST
             |-- 10.0.0.2\n        /32 host LOCAL\n     |-- 10.0.0.255\n        /32 link BROADCAST
             |-- 127.0.0.1\n        /32 host LOCAL\n";
        let if_inet6 = "00000000000000000000000000000001 01 80 10 80       lo\n\
                        fd000000000000000000000000000002 02 40 00 80     eth0\n";
        let addresses = super::parse(fib_trie, if_inet6);
        assert_eq!(format!("{addresses:?}"), "[10.0.0.2, fd00::2]");
    }
}
