//! Reading objects by id, in process, and writing trees.

use std::sync::Arc;

use gix::diff::tree::recorder::Change as Recorded;
use gix::objs::tree::{EntryKind, EntryMode};
use gix::objs::{Exists, Find, FindHeader, Kind, TreeRefIter};
use gix::odb::Store;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::{Error, Oid, Repo, RepoPath, Result};

/// In bytes: the most of a file that is held for a scan or a message.
pub(crate) const SMALL_FILE: u64 = 16 << 20;

/// What a tree holds at one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub mode: u32,
    pub id: Oid,
}

/// What a tree holds at one path, which may be a folder.
type Node = (EntryMode, gix::ObjectId);

impl Entry {
    pub(crate) const FILE: u32 = 0o100_644;
    pub(crate) const GITLINK: u32 = 0o160_000;

    fn leaf((mode, id): Node) -> Option<Self> {
        (!mode.is_tree()).then(|| Self { mode: mode.kind() as u32, id: Oid(id) })
    }

    /// Reads the `<mode> <id> <stage>` of an index listing.
    pub(crate) fn parse_staged(text: &[u8]) -> Option<(Self, u8)> {
        let mut words = str::from_utf8(text).ok()?.split(' ');
        let mode = u32::from_str_radix(words.next()?, 8).ok()?;
        Some((Self { mode, id: Oid::from_hex(words.next()?)? }, words.next()?.parse().ok()?))
    }

    /// Whether this is a regular file, executable or not.
    pub fn is_file(self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub fn is_gitlink(self) -> bool {
        self.mode == Self::GITLINK
    }
}

/// One path that differs between two trees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: RepoPath,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

/// A path and the entry to give it; `None` removes it.
pub type Edit = (RepoPath, Option<Entry>);

/// The object database, asking git for what a partial clone has not fetched yet.
struct Fetching<'a>(&'a Repo, gix::odb::HandleArc);

impl Fetching<'_> {
    /// Whether the object is there, once a partial clone has fetched what it only lacks.
    fn obtain(&self, id: &gix::oid) -> bool {
        let fetch = || self.0.git.call("cat-file -e").args([id]).output();
        self.1.exists(id) || fetch().is_ok_and(|output| output.status.success())
    }
}

impl Find for Fetching<'_> {
    fn try_find<'a>(
        &self,
        id: &gix::oid,
        buffer: &'a mut Vec<u8>,
    ) -> gix::Result<Option<gix::objs::Data<'a>>> {
        if let Some(kind) = self.0.recent.get(id, buffer) {
            return Ok(Some(gix::objs::Data::new(buffer, kind, self.0.hash)));
        }
        // If the fetch fails, the look-up below reports the object as missing.
        self.obtain(id);
        let found = self.1.try_find(id, buffer)?;
        Ok(found.inspect(|object| self.0.recent.keep(id, object.kind, object.data)))
    }
}

impl Repo {
    fn objects(&self) -> Result<Fetching<'_>> {
        if let Some(store) = self.odb.get() {
            return Ok(Fetching(self, store.to_cache_arc()));
        }
        let (dir, options) = (&self.objects_dir, Default::default());
        let store = Store::at_opts(dir.clone(), self.hash, &mut None.into_iter(), options);
        let store = Arc::new(store.to("open", dir)?);
        Ok(Fetching(self, self.odb.get_or_init(|| store).to_cache_arc()))
    }

    pub fn has_object(&self, id: Oid) -> Result<bool> {
        Ok(self.objects()?.1.exists(&id.0))
    }

    pub(crate) fn has_blob(&self, content: &[u8]) -> bool {
        self.blob_id(content).is_some_and(|id| self.has_object(id).unwrap_or(false))
    }

    /// `None` for content that was made to collide with another.
    pub(crate) fn blob_id(&self, content: &[u8]) -> Option<Oid> {
        gix::objs::compute_hash(self.hash, Kind::Blob, content).ok().map(Oid)
    }

    /// Whether `commit` is there, with its parent and all that it adds to that. `git gc --prune=now`
    /// removes objects that are about to get a ref, and a power cut may lose those that have none.
    pub fn is_whole(&self, commit: Oid) -> Result<bool> {
        let objects = self.objects()?;
        let is_there = |id: Oid| id == self.empty_tree() || objects.obtain(&id.0);
        let added = || {
            let (tree, parent) = (self.tree_of(commit)?, self.parent_of(commit)?);
            let after = self.diff_trees(parent, tree)?.into_iter().filter_map(|(_, [_, new])| new);
            let added = after.filter(|(mode, _)| !mode.is_commit()).map(|(_, id)| Oid(id));
            Result::<Vec<_>>::Ok(added.chain([tree, parent]).collect())
        };
        Ok(is_there(commit) && added().is_ok_and(|ids| ids.into_iter().all(is_there)))
    }

    pub(crate) fn read(&self, id: Oid) -> Result<(Kind, Vec<u8>)> {
        if id == self.empty_tree() {
            return Ok((Kind::Tree, Vec::new()));
        }
        let mut buffer = Vec::new();
        match self.objects()?.try_find(&id.0, &mut buffer) {
            Ok(Some(object)) => Ok((object.kind, object.data.to_vec())),
            Ok(None) => Err(unreadable(id, "it is missing")),
            Err(error) => Err(unreadable(id, error)),
        }
    }

    /// The contents of a regular file, unless it is too large to hold.
    pub(crate) fn small_file(&self, entry: Entry) -> Result<Option<Vec<u8>>> {
        self.file_up_to(entry, SMALL_FILE)
    }

    /// The contents of a regular file, unless it has more than `bytes`.
    pub fn file_up_to(&self, entry: Entry, bytes: u64) -> Result<Option<Vec<u8>>> {
        if !entry.is_file() || self.size(entry)? > bytes {
            return Ok(None);
        }
        Ok(Some(self.read(entry.id)?.1))
    }

    /// In bytes; 0 for a file that a partial clone has not fetched.
    pub fn size(&self, entry: Entry) -> Result<u64> {
        Ok(self.objects()?.1.try_header(&entry.id.0).ok().flatten().map_or(0, |header| header.size))
    }

    pub fn empty_tree(&self) -> Oid {
        Oid(gix::ObjectId::empty_tree(self.hash))
    }

    pub(crate) fn empty_blob(&self) -> Oid {
        Oid(gix::ObjectId::empty_blob(self.hash))
    }

    /// The tree of a commit. A tree is its own.
    pub fn tree_of(&self, id: Oid) -> Result<Oid> {
        match self.read(id)? {
            (Kind::Tree, _) => Ok(id),
            _ => Ok(self.commit(id)?.tree),
        }
    }

    /// Each path that differs, folders included, with what it was and what it is.
    fn diff_trees(&self, from: Oid, to: Oid) -> Result<Vec<(RepoPath, [Option<Node>; 2])>> {
        let (old, new) = (self.read(self.tree_of(from)?)?.1, self.read(self.tree_of(to)?)?.1);
        let mut recorder = gix::diff::tree::Recorder::default();
        gix::diff::tree(
            TreeRefIter::from_bytes(&old, self.hash),
            TreeRefIter::from_bytes(&new, self.hash),
            gix::diff::tree::State::default(),
            self.objects()?,
            &mut recorder,
        )
        .map_err(|error| unreadable(to, error))?;
        let sides = |recorded| match recorded {
            Recorded::Addition { entry_mode, oid, path, .. } => {
                (RepoPath::new(path), [None, Some((entry_mode, oid))])
            }
            Recorded::Deletion { entry_mode, oid, path, .. } => {
                (RepoPath::new(path), [Some((entry_mode, oid)), None])
            }
            Recorded::Modification { previous_entry_mode, previous_oid, entry_mode, oid, path } => {
                let before = (previous_entry_mode, previous_oid);
                (RepoPath::new(path), [Some(before), Some((entry_mode, oid))])
            }
        };
        Ok(recorder.records.into_iter().map(sides).collect())
    }

    /// The files, links and submodules that differ between two commits or trees, in path order.
    pub fn changes(&self, from: Oid, to: Oid) -> Result<Vec<Change>> {
        let changes = self.diff_trees(from, to)?.into_iter().filter_map(|(path, sides)| {
            let [before, after] = sides.map(|side| side.and_then(Entry::leaf));
            (before != after).then_some(Change { path, before, after })
        });
        Ok(changes.sorted_by(|a, b| a.path.cmp(&b.path)).collect())
    }

    /// What a commit or tree holds at `path`, unless that is a folder.
    pub fn entry(&self, root: Oid, path: &RepoPath) -> Result<Option<Entry>> {
        Ok(self.look_up(root, path)?.and_then(Entry::leaf))
    }

    /// Whether a commit or tree has a folder at `path`.
    pub fn is_folder(&self, root: Oid, path: &RepoPath) -> Result<bool> {
        Ok(self.look_up(root, path)?.is_some_and(|(mode, _)| mode.is_tree()))
    }

    fn look_up(&self, root: Oid, path: &RepoPath) -> Result<Option<Node>> {
        let (mut mode, mut id) = (EntryMode::from(EntryKind::Tree), self.tree_of(root)?.0);
        for name in path.as_bytes().split(|&byte| byte == b'/') {
            if !mode.is_tree() {
                return Ok(None);
            }
            let tree = self.read(Oid(id))?.1;
            let mut entries = TreeRefIter::from_bytes(&tree, self.hash).flatten();
            let Some(found) = entries.find(|entry| entry.filename == name) else { return Ok(None) };
            (mode, id) = (found.mode, found.oid.to_owned());
        }
        Ok(Some((mode, id)))
    }

    pub fn write_blob(&self, contents: Vec<u8>) -> Result<Oid> {
        self.git.call("hash-object -w --stdin --no-filters").input(contents).oid()
    }

    /// The tree of `root` with each path set to its entry, or removed.
    pub fn edit_tree(&self, root: Oid, edits: &[Edit]) -> Result<Oid> {
        if edits.is_empty() {
            return self.tree_of(root);
        }
        let scratch = self.scratch_dir()?;
        let git = self.git.clone().env("GIT_INDEX_FILE", scratch.path().join("index"));
        let git = git.config(["core.sparseCheckout=false", "core.splitIndex=false"]);
        git.call("read-tree").args([root]).run()?;
        git.call("update-index --replace -z --index-info").input(self.index_info(edits)).run()?;
        git.call("write-tree --missing-ok").oid()
    }

    /// The input that makes `update-index --index-info` apply `edits`.
    pub(crate) fn index_info(&self, edits: &[Edit]) -> Vec<u8> {
        let removed = Entry { mode: 0, id: Oid(self.hash.null()) };
        let line = |(path, entry): &Edit| {
            let Entry { mode, id } = entry.unwrap_or(removed);
            [format!("{mode:o} {id}\t").as_bytes(), path.as_bytes(), b"\0"].concat()
        };
        edits.iter().flat_map(line).collect()
    }

    /// A folder that lasts as long as the value, on the repository's own file system.
    pub(crate) fn scratch_dir(&self) -> Result<tempfile::TempDir> {
        let root = self.create_state_dir()?.join("scratch");
        std::fs::create_dir_all(&root).and_then(|()| tempfile::tempdir_in(&root)).to("create", root)
    }
}

pub(crate) fn unreadable(id: Oid, cause: impl ToString) -> Error {
    Error::Object { id, cause: cause.to_string() }
}
