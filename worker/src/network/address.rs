//! How far a host's addresses may lead, given why the host is allowed.

use std::net::{IpAddr, Ipv4Addr};

use deepcode_types::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// For what the project names.
    Public,
    /// Also a company's network, for a name that the user lists. Whoever runs that name's DNS must
    /// not be able to point it at this machine, or at a cloud's metadata service.
    Private,
    /// For an address that the user lists, and for what their own tools and agents are set to use.
    Any,
}

impl Reach {
    /// For a host that the user has listed.
    pub fn of_listed(host: &Host) -> Self {
        if host.is_local() || host.name().parse::<IpAddr>().is_ok() {
            Self::Any
        } else {
            Self::Private
        }
    }

    /// The least that leads to `address`.
    pub fn needed_for(address: IpAddr) -> Self {
        match address.to_canonical() {
            address if is_public(address) => Self::Public,
            // Two clouds have their metadata services among the private addresses.
            IpAddr::V4(address) if address.octets() == [100, 100, 100, 200] => Self::Any,
            IpAddr::V6(address) if address.segments()[..2] == [0xfd00, 0xec2] => Self::Any,
            IpAddr::V4(address) if matches!(address.octets(), [0 | 127, ..] | [169, 254, ..]) => {
                Self::Any
            }
            IpAddr::V6(address) if !address.is_unique_local() => Self::Any,
            _ => Self::Private,
        }
    }
}

/// Whether an address is on the public internet. One that wraps an IPv4 address is judged by that.
fn is_public(address: IpAddr) -> bool {
    let wrapped = |high: u16, low: u16| {
        is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
    };
    match address {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224..=255, ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
        ),
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => wrapped(high, low),
            [0x2001, 0..=0x1ff, ..] => false,
            [first, ..] => first & 0xe000 == 0x2000,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_needs_its_reach() {
        let any = "0.0.0.0 127.0.0.2 169.254.1.1 100.100.100.200 :: ::1 fe80::1 ff02::1 fd00:ec2::254 \
            ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:c0a8:1:: 2001::1";
        let private =
            "10.1.2.3 100.64.0.1 172.16.0.1 172.31.255.255 192.168.0.1 198.18.0.1 fd00::1";
        let public = "11.0.0.1 100.128.0.1 172.15.0.1 172.32.0.1 192.169.0.1 2a00::1 ::ffff:11.0.0.1 \
            64:ff9b::b00:1";
        for (addresses, reach) in
            [(any, Reach::Any), (private, Reach::Private), (public, Reach::Public)]
        {
            for address in addresses.split_whitespace() {
                assert_eq!(Reach::needed_for(address.parse().unwrap()), reach, "{address}");
            }
        }
    }
}
