//! `[servers."HOST:PORT"]` in the user's own config: the login for a NATS server.
//!
//! It is no setting, since settings are stored with a run and sent to workers.

use std::collections::BTreeMap;
use std::path::Path;

use deepcode_types::{ServerLogin, ServerUrl};

use super::read;
use crate::document::{Fault, InputError, Node};

pub(super) const KEY: &str = "servers";

/// What the user's `config`, which need not exist, has for `server`.
pub fn server_login(config: &Path, server: &ServerUrl) -> Result<ServerLogin, InputError> {
    read::table_entry(config, KEY, logins, &server.authority())
}

pub(super) fn logins(node: &Node) -> Result<BTreeMap<String, ServerLogin>, Fault> {
    let mut all = BTreeMap::new();
    for entry in node.entries("a table of servers")? {
        let url: ServerUrl = entry.key.parse().map_err(|it| Fault::new(it).at(entry.at))?;
        all.extend(entry.read(login)?.map(|login| (url.authority(), login)));
    }
    Ok(all)
}

fn login(node: &Node) -> Result<ServerLogin, Fault> {
    const KEYS: [&str; 7] = ["user", "password", "token", "credentials", "ca", "cert", "key"];
    let text = |node: &Node| Ok(node.text()?.to_owned());
    let (mut login, mut cert, mut key) = (ServerLogin::default(), None, None);
    for entry in node.entries("a table with the server's login")? {
        match &*entry.key {
            "user" => login.user = entry.read(text)?,
            "password" => login.password = entry.read(text)?,
            "token" => login.token = entry.read(text)?,
            "credentials" => login.credentials = entry.read(read::folder)?,
            "ca" => login.ca = entry.read(read::folder)?,
            "cert" => cert = entry.read(read::folder)?,
            "key" => key = entry.read(read::folder)?,
            key => return Err(read::unknown_key(key, &KEYS).at(entry.at)),
        }
    }
    if login.user.is_some() != login.password.is_some() {
        return Err(Fault::new("`user` and `password` go together").hint("give both"));
    } else if cert.is_some() != key.is_some() {
        return Err(Fault::new("`cert` and `key` go together").hint("give both"));
    }
    Ok(ServerLogin { certificate: cert.zip(key), ..login })
}
