//! What the watcher reports of a program. Only the parent can tell which of it the sandbox withheld.

use std::path::{Path, PathBuf};

use deepcode_types::Host;
use serde_json::Value;

use super::misses::Miss;

/// It starts each record, which may stand among a program's own words.
const MARK: &str = "\0deepcode-need ";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    /// A file that a call failed on, or a socket that was not there.
    File(Miss),
    /// A socket that it was not let connect to.
    Socket(PathBuf),
    /// It asked for a connection there, directly or through its proxy.
    Host(Host),
    /// A word in its command or scripts that could name a variable, and that is not set.
    Variable(String),
    /// A path with a wildcard in its last part, whose folder it has listed.
    Pattern(PathBuf),
    /// A folder that it has listed for no known pattern.
    Listing(PathBuf),
    /// A program or a module that it runs, and that may name variables.
    Code(PathBuf),
    /// An abstract socket that did not answer, with `@` before its name.
    AbstractSocket(String),
    /// It sent a datagram there, which was not a name lookup.
    Datagram(Host),
    /// It connected to an address where nothing in the sandbox listens. Only a broker leads there.
    Outside(Host),
}

impl Need {
    pub fn encode(&self) -> String {
        let (kind, text) = match self {
            Self::File(miss) => {
                (if miss.is_write { 'w' } else { 'r' }, miss.path.to_string_lossy())
            }
            Self::Host(host) => ('h', host.to_string().into()),
            Self::Variable(name) => ('v', name.into()),
            Self::Socket(path) => ('s', path.to_string_lossy()),
            Self::Pattern(path) => ('p', path.to_string_lossy()),
            Self::Listing(path) => ('l', path.to_string_lossy()),
            Self::Code(path) => ('c', path.to_string_lossy()),
            Self::AbstractSocket(name) => ('a', name.into()),
            Self::Datagram(host) => ('d', host.to_string().into()),
            Self::Outside(host) => ('o', host.to_string().into()),
        };
        format!("{MARK}{kind}{text}\0")
    }

    fn decode(record: &str) -> Option<Self> {
        Some(match record.split_at_checked(1)? {
            ("h", host) => Self::Host(host.parse().ok()?),
            ("v", name) => Self::Variable(name.into()),
            ("s", path) => Self::Socket(path.into()),
            ("p", path) => Self::Pattern(path.into()),
            ("l", path) => Self::Listing(path.into()),
            ("c", path) => Self::Code(path.into()),
            ("a", name) => Self::AbstractSocket(name.into()),
            ("d", host) => Self::Datagram(host.parse().ok()?),
            ("o", host) => Self::Outside(host.parse().ok()?),
            (kind, path) => Self::File(Miss { path: path.into(), is_write: kind == "w" }),
        })
    }

    /// Separates a watched program's own words from its needs.
    pub fn take_from(stderr: &str) -> (String, Vec<Self>) {
        let mut pieces = stderr.split(MARK);
        let (mut words, mut needs) = (pieces.next().unwrap_or_default().to_owned(), Vec::new());
        for (record, rest) in pieces.filter_map(|piece| piece.split_once('\0')) {
            needs.extend(Self::decode(record));
            words += rest;
        }
        (words, needs)
    }

    pub fn misses(needs: &[Self]) -> Vec<Miss> {
        let miss = |need: &Self| match need {
            Self::File(miss) => Some(miss.clone()),
            Self::Socket(path) => Some(Miss { path: path.clone(), is_write: false }),
            _ => None,
        };
        needs.iter().filter_map(miss).collect()
    }

    /// Takes out of `needs` the paths in the call that a guard was given as `input`. Guards look
    /// those up, so a hidden one is the call's fault, and blocks that call without failing the task.
    pub fn take_operands(needs: &mut Vec<Self>, input: &[u8], homes: &[&Path]) -> Vec<Self> {
        let input: Value = serde_json::from_slice(input).unwrap_or_default();
        let call = input["tool_input"].to_string();
        let is_operand = |need: &mut Self| {
            let (Self::File(Miss { path, .. })
            | Self::Socket(path)
            | Self::Listing(path)
            | Self::Code(path)) = need
            else {
                return false;
            };
            let in_home = homes.iter().filter_map(|home| path.strip_prefix(home).ok());
            let short = in_home.flat_map(|rest| ["~", "$HOME"].map(|it| Path::new(it).join(rest)));
            short.chain([path.clone()]).any(|it| call.contains(&*it.to_string_lossy()))
        };
        needs.extract_if(.., is_operand).collect()
    }
}

/// One thing that a traced program did.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Action {
    Needed(Need),
    /// It opened the file for reading.
    Opened(PathBuf),
    /// It is about to run the file.
    Started(PathBuf),
    Listed {
        folder: PathBuf,
        program: PathBuf,
    },
}
