//! The gateway's latest answers to one program, by which a guard's connections are judged.

use std::collections::HashMap;
use std::sync::Arc;

use deepcode_types::{Denial, Host};
use parking_lot::Mutex;

use super::{Network, Shared};

/// The hosts that a program was last refused, or is still waiting to be allowed. Clones share it.
#[derive(Clone)]
pub struct Refusals {
    shared: Arc<Shared>,
    by_host: Arc<Mutex<HashMap<Host, Denial>>>,
}

impl Refusals {
    pub fn new(network: &Network) -> Self {
        Self { shared: Arc::clone(&network.shared), by_host: Arc::default() }
    }

    pub(super) fn set(&self, host: &Host, denial: Option<Denial>) {
        match denial {
            Some(denial) => self.by_host.lock().insert(host.clone(), denial),
            None => self.by_host.lock().remove(host),
        };
    }

    /// `asked` is the name or address, with its port, as the program gave it. It blocks.
    pub fn of(&self, asked: &Host) -> Option<Denial> {
        let table = std::fs::read_to_string(super::dns::HOSTS).unwrap_or_default();
        let (named, by_host) = (self.shared.names.behind_in(asked, &table), self.by_host.lock());
        by_host.get(asked).or(by_host.get(&named)).cloned()
    }
}
