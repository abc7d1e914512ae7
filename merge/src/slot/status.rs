//! Comparing an area's files with its index.
//!
//! We walk the folders ourselves, because `git status` passes over nested repositories, empty
//! folders and folders that it cannot read. Whatever that walk leaves in doubt, git decides.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use gix::index::entry::{Flags, Stat};

use super::area::Area;
use super::spelling::{Spellings, renamed};
use crate::error::Context;
use crate::objects::SMALL_FILE;
use crate::{Entry, Oid, RepoPath, Result, disk};

/// Past so many files whose content has to be compared, git is quicker.
const MOST_COMPARED: usize = 200;

/// Something on disk that the index does not have. A folder stands for all that is in it.
#[derive(Clone, Debug)]
pub(super) struct Untracked {
    pub path: RepoPath,
    pub kind: fs::FileType,
}

/// How the files differ from the index.
#[derive(Default)]
pub(super) struct WorktreeStatus {
    pub modified: Vec<(RepoPath, Entry)>,
    pub deleted: Vec<RepoPath>,
    pub untracked: Vec<Untracked>,
    /// Submodules whose folder is there. Their contents are not looked at.
    pub gitlinks: Vec<(RepoPath, Oid)>,
    /// Folders that could not be read.
    pub closed: Vec<RepoPath>,
    /// The tree that the index holds, if it says, and if no file has been so much as touched.
    pub pristine: Option<Oid>,
}

/// What a file's metadata shows.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Same,
    /// The same, but recorded so soon after a write that another could have left no trace.
    Recent,
    Touched,
    Resized,
}

struct Tracked<'a> {
    record: &'a gix::index::Entry,
    /// `None` until it is found.
    sign: Option<Sign>,
}

impl Tracked<'_> {
    fn entry(&self) -> Entry {
        Entry { mode: self.record.mode.bits(), id: Oid(self.record.id) }
    }
}

impl Area<'_> {
    /// Compares every file with the index.
    pub fn status(&self) -> Result<WorktreeStatus> {
        if !self.in_use {
            disk::open_path(&self.root);
        }
        let options = gix::index::decode::Options { thread_limit: Some(1), ..Default::default() };
        let index = gix::index::File::at(&self.index, self.repo.hash, true, options);
        let index = index.map_err(|it| io::Error::other(it.to_string())).to("read", &self.index)?;
        let mut files = HashMap::with_capacity(index.entries().len());
        let mut folders: HashSet<&[u8]> = HashSet::new();
        for record in index.entries() {
            let mut path: &[u8] = record.path(&index);
            files.insert(path, Tracked { record, sign: None });
            while let Some(at) = path.iter().rposition(|&byte| byte == b'/') {
                path = &path[..at];
                if !folders.insert(path) {
                    break;
                }
            }
        }

        let tracked = files.keys().chain(&folders).copied();
        let spellings = Spellings::on_disk_of(&self.index, tracked);
        let spellings_of = |path: &RepoPath| -> Vec<_> {
            spellings.iter().flat_map(|spellings| spellings.of(path)).collect()
        };
        let written = SystemTime::from(index.timestamp());
        let mut status = WorktreeStatus::default();
        let mut displaced = HashSet::new();
        let mut pending = vec![RepoPath::default()];
        while let Some(folder) = pending.pop() {
            let Some(children) = self.list(&folder) else {
                status.closed.push(folder);
                continue;
            };
            let aliases = spellings_of(&folder);
            for (Untracked { path, kind }, found) in children {
                // Two tracked folders that differ only in case are one folder here.
                let is_tracked = |path: &RepoPath| {
                    files.contains_key(path.as_bytes()) || folders.contains(path.as_bytes())
                };
                let mut others = aliases.iter().map(|alias| alias.join(path.file_name()));
                let path =
                    others.find(|other| is_tracked(other) && !is_tracked(&path)).unwrap_or(path);
                let is_folder = || folders.contains(path.as_bytes());
                match files.get_mut(path.as_bytes()) {
                    Some(file) if file.entry().is_gitlink() == kind.is_dir() => {
                        let read = |found| sign(file.record, &found, written);
                        file.sign = Some(found.metadata().map_or(Sign::Touched, read));
                    }
                    _ if kind.is_dir() && is_folder() => pending.push(path),
                    _ if path.as_bytes() == b".git" => {}
                    _ => {
                        displaced.extend(is_folder().then(|| path.clone()));
                        status.untracked.push(Untracked { path, kind });
                    }
                }
            }
        }

        let missing = files.iter().filter(|(_, file)| file.sign.is_none()).map(|(path, _)| *path);
        let renamed = match spellings {
            Some(_) => renamed(missing, status.untracked.iter().map(|it| &it.path)),
            None => HashSet::new(),
        };
        // Of two tracked files that differ only in case, the disk has one, under either name.
        let mut shadowed = HashSet::new();
        for path in files.keys().filter(|_| spellings.is_some()).map(|path| RepoPath::new(*path)) {
            for twin in spellings_of(&path).iter().filter_map(|twin| files.get(twin.as_bytes())) {
                let is_unlisted = files[path.as_bytes()].sign.is_none() && twin.sign.is_some();
                if is_unlisted || self.holds(&path, twin.entry())? {
                    shadowed.insert(path.clone());
                }
            }
        }
        let is_sparse = files.values().any(|file| file.record.flags.contains(Flags::SKIP_WORKTREE));
        files.retain(|_, file| file.sign != Some(Sign::Same) || file.entry().is_gitlink());
        let plain = if is_sparse { None } else { self.plainly_changed(&files)? };
        let changed = match plain {
            Some(changed) => changed,
            None => self.git.call("ls-files -z --modified").path_list()?.into_iter().collect(),
        };
        if changed.is_empty() && files.values().all(|file| file.sign == Some(Sign::Recent)) {
            status.pristine =
                index.tree().filter(|it| it.num_entries.is_some()).map(|it| Oid(it.id));
        }
        for (path, file) in files {
            let (path, entry) = (RepoPath::new(path), file.entry());
            match (file.sign, changed.contains(&path) || renamed.contains(&path)) {
                _ if shadowed.contains(&path) => {}
                (Some(_), _) if entry.is_gitlink() => status.gitlinks.push((path, entry.id)),
                (Some(_), true) => status.modified.push((path, entry)),
                (Some(_), false) => {}
                (None, is_gone) => {
                    if (is_gone || path.parents().any(|parent| displaced.contains(parent)))
                        && !status.closed.iter().any(|folder| path.is_within(folder))
                    {
                        status.deleted.push(path);
                    }
                }
            }
        }
        Ok(status)
    }

    /// Those of `files` that git would call modified, unless it takes git to tell of one.
    fn plainly_changed(
        &self,
        files: &HashMap<&[u8], Tracked>,
    ) -> Result<Option<HashSet<RepoPath>>> {
        let is_doubtful = |file: &&Tracked| matches!(file.sign, Some(Sign::Recent | Sign::Touched));
        if files.values().filter(is_doubtful).count() > MOST_COMPARED {
            return Ok(None);
        }
        let mut changed = HashSet::new();
        for (path, file) in files {
            let (path, entry) = (RepoPath::new(*path), file.entry());
            // Some file systems find it under another spelling.
            let is_gone = || {
                let found = self.root.join(&path).symlink_metadata();
                found.is_err_and(|error| error.kind() == ErrorKind::NotFound)
            };
            match file.sign {
                Some(_) if entry.is_gitlink() => {}
                Some(Sign::Resized) => drop(changed.insert(path)),
                None if is_gone() => drop(changed.insert(path)),
                Some(_) if self.holds(&path, entry)? => {}
                _ => return Ok(None),
            }
        }
        Ok(Some(changed))
    }

    /// Whether a file is byte for byte its blob, with its mode.
    pub fn holds(&self, path: &RepoPath, entry: Entry) -> Result<bool> {
        let file = self.root.join(path);
        let Ok(found) = file.symlink_metadata() else { return Ok(false) };
        if !self.in_use {
            disk::open_up(&file, &found);
        }
        let has_mode =
            found.is_file() && entry.is_file() && (found.mode() ^ entry.mode) & 0o100 == 0;
        Ok(has_mode
            && found.len() <= SMALL_FILE
            && fs::read(file).is_ok_and(|it| self.repo.blob_id(&it) == Some(entry.id)))
    }

    /// What is in `folder`, or `None` if it cannot be read.
    pub fn children(&self, folder: &RepoPath) -> Option<Vec<Untracked>> {
        Some(self.list(folder)?.into_iter().map(|(untracked, _)| untracked).collect())
    }

    /// Pipes and sockets are removed: they hold nothing, and git would wait forever to read one.
    fn list(&self, folder: &RepoPath) -> Option<Vec<(Untracked, DirEntry)>> {
        let dir = self.root.join(folder);
        let was_closed = !self.in_use && disk::open_path(&dir);
        let child = |entry: io::Result<DirEntry>| {
            let entry = entry.ok()?;
            let path = folder.join(entry.file_name().as_bytes());
            Some((Untracked { path, kind: entry.file_type().ok()? }, entry))
        };
        let mut children: Vec<_> = fs::read_dir(dir).ok()?.map(child).collect::<Option<_>>()?;
        children.retain(|(Untracked { path, kind }, _)| {
            if was_closed && kind.is_file() {
                disk::open_path(&self.root.join(path));
            }
            let is_special = !(kind.is_file() || kind.is_dir() || kind.is_symlink());
            !(is_special && !self.in_use && fs::remove_file(self.root.join(path)).is_ok())
        });
        Some(children)
    }
}

/// `written` is the time of the index, whose numbers are cut to 32 bits.
fn sign(record: &gix::index::Entry, found: &Metadata, written: SystemTime) -> Sign {
    let Stat { mtime, ctime, ino, size, .. } = record.stat;
    // Git gives a size of 0 to an entry that it does not trust.
    if size == 0 && (found.size() != 0 || !record.id.is_empty_blob()) {
        return Sign::Touched;
    } else if size != found.size() as u32 {
        return Sign::Resized;
    }
    let now =
        [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()].map(|it| it as u32);
    if now != [mtime.secs, mtime.nsecs, ctime.secs, ctime.nsecs] || ino != found.ino() as u32 {
        return Sign::Touched;
    }
    let tick = Duration::from_millis(if mtime.nsecs == 0 || ctime.nsecs == 0 { 2000 } else { 20 });
    let [mtime, ctime] = [mtime, ctime].map(|time| Duration::new(time.secs.into(), time.nsecs));
    let settled = SystemTime::UNIX_EPOCH + mtime.max(ctime) + tick;
    if settled < written { Sign::Same } else { Sign::Recent }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs::{File, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::path::Path;

    use super::*;
    use crate::{Repo, create_repository};

    /// Does one of the things that tasks do to a file, and says whether git could see it.
    fn meddle(file: &Path, way: u8) -> bool {
        let (old, time) = (fs::read(file).unwrap(), file.metadata().unwrap().modified().unwrap());
        let rewrite = |content: &[u8]| {
            fs::write(file, content).unwrap();
            File::open(file).unwrap().set_modified(time).unwrap();
            content != old
        };
        match way {
            0 => return rewrite(&old.to_ascii_uppercase()),
            1 => return rewrite(&old),
            2 => return rewrite(b""),
            3 => return rewrite(b"longer than it was"),
            4 => fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap(),
            5 => fs::remove_file(file).unwrap(),
            6 => fs::remove_file(file).and_then(|()| fs::create_dir(file)).unwrap(),
            _ => fs::remove_file(file).and_then(|()| symlink("four", file)).unwrap(),
        }
        true
    }

    #[test]
    fn exactly_the_changed_files_are_found_however_soon_and_slyly_they_were_changed() {
        for seed in 0..32 {
            let (mut rng, dir) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let mut names: Vec<_> = (0..8).map(|n| format!("{}/{n}", n % 2)).collect();
            for name in &names {
                disk::write(&dir.path().join(name), ["text", ""][rng.usize(..2)]).unwrap();
            }
            // Long enough for their records to be trusted.
            std::thread::sleep(Duration::from_millis(seed % 2 * 30));
            create_repository(dir.path(), "first").unwrap();
            let repo = Repo::discover(dir.path()).unwrap();
            let (root, index) = (repo.checkout().unwrap().into(), repo.git_dir.join("index"));
            let area = Area::new(&repo, &repo.git_dir, root, index, false).unwrap();
            let tree = repo.tree_of(repo.resolve("HEAD").unwrap()).unwrap();
            assert_eq!(area.status().unwrap().pristine, Some(tree), "seed {seed}");

            rng.shuffle(&mut names);
            names.truncate(rng.usize(1..4));
            names.retain(|name| meddle(&area.root.join(name), rng.u8(..8)));
            let WorktreeStatus { modified, deleted, pristine, .. } = area.status().unwrap();
            let found: BTreeSet<_> =
                modified.into_iter().map(|(path, _)| path).chain(deleted).collect();
            let expected: BTreeSet<_> =
                names.iter().map(|name| RepoPath::new(name.as_str())).collect();
            assert_eq!(found, expected, "seed {seed}");
            assert!(pristine.is_none() || expected.is_empty(), "seed {seed}");
        }
    }
}
