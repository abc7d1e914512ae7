//! Looking names up for the gateway.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use deepcode_types::Host;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

const KEPT: Duration = Duration::from_secs(30);

type Answer = Arc<OnceCell<Vec<IpAddr>>>;

/// It keeps answers for a while. Through a proxy, a package manager may connect anew for each of a
/// thousand files, and name servers drop that many queries.
#[derive(Default)]
pub struct Resolver(Mutex<HashMap<String, (Instant, Answer)>>);

impl Resolver {
    pub async fn resolve(&self, host: &Host) -> io::Result<Vec<SocketAddr>> {
        let answer = {
            let mut all = self.0.lock();
            all.retain(|_, (asked, _)| asked.elapsed() < KEPT);
            Arc::clone(
                &all.entry(host.name().into())
                    .or_insert_with(|| (Instant::now(), Answer::default()))
                    .1,
            )
        };
        let look_up = async || {
            if host.is_local() {
                return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
            }
            io::Result::Ok(
                tokio::net::lookup_host((host.name(), 0)).await?.map(|it| it.ip()).collect(),
            )
        };
        let (addresses, port) =
            (answer.get_or_try_init(look_up).await?, host.port().unwrap_or_default());
        Ok(addresses.iter().map(|address| (*address, port).into()).collect())
    }
}
