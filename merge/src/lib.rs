//! All of deepcode's git: the base lock, slots, saved refs, three-way merges and landing.
//!
//! The `git` program does every merge, checkout and ref update; gix only reads objects by id.
//! Every call blocks, so callers keep them off the async runtime.

mod changed_files;
mod checkout;
mod commit;
mod config;
mod conflict;
mod crash;
mod disk;
mod error;
mod export;
mod flush;
mod git;
mod held_index;
mod ids;
mod landing;
mod lines;
mod lists;
mod lock;
mod message;
mod mirror;
mod objects;
mod packs;
mod preview;
mod programs;
mod recent;
mod ref_listing;
mod refs;
mod remote;
mod replay;
mod repo;
mod secrets;
pub mod slot;
mod snapshot;
mod three_way;
mod uncommitted;

pub use changed_files::ChangedFile;
pub use checkout::Obstacle;
pub use commit::Commit;
pub use conflict::Conflict;
pub use crash::crash_point;
pub use disk::{read_json, remove_all, size_of_all, walk, write_json};
pub use error::{Error, Result};
pub use flush::flush_all;

pub use ids::{Branch, Oid, RefName, RepoPath};
pub use landing::Advance;
pub use lines::Lines;
pub use lists::Versions;
pub use lock::Lock;
pub use message::{clean_message, squash_messages, with_trailers};
pub use mirror::{Likeness, NotPortable};
pub use objects::{Change, Entry};
pub use preview::{FileDiff, Preview};
pub use programs::normalised;
pub use remote::Upstream;
pub use replay::Replay;
pub use repo::{Repo, create_repository, git_version};
pub use snapshot::{Snapshot, SnapshotFilter};
pub use three_way::Merged;
pub use uncommitted::Uncommitted;
