//! Moving objects to and from another machine, as git packs.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;

use gix::objs::Kind;

use crate::error::Context;
use crate::{Oid, Repo, Result};

impl Repo {
    /// A pack of all that `wants` reach, for a repository that has all that `haves` reach.
    /// A tree among `wants` is taken to be like the commit `near`.
    pub fn pack(&self, wants: &[Oid], near: Oid, haves: &[Oid]) -> Result<File> {
        let mut input = String::new();
        for &id in wants {
            // Git leaves out what a commit shares with its parent, and nothing of a bare tree.
            let id = match self.read(id)?.0 {
                Kind::Tree => self.write_commit(id, &[near], "tree")?,
                _ => id,
            };
            input += &format!("{id}\n");
        }
        for &id in haves {
            if self.has_object(id)? {
                input += &format!("^{id}\n");
            }
        }
        let folder = self.create_state_dir()?;
        let mut file = tempfile::tempfile_in(&folder).to("write to", &folder)?;
        let call = self.git.call("pack-objects -q --revs --thin --delta-base-offset --stdout");
        call.input(input).writing(file.try_clone().to("write to", &folder)?).run()?;
        file.rewind().to("read a pack in", folder).map(|()| file)
    }

    /// Takes in a pack from the repository that this one mirrors.
    pub fn unpack_history(&self, pack: File) -> Result<()> {
        /// As in `git fetch`. Each pack makes look-ups slower, and each loose object is a file to write.
        const WORTH_A_PACK: u32 = 100;
        let mut count = [0; 4];
        pack.read_exact_at(&mut count, 8).to("read", "a pack")?;
        let call = match u32::from_be_bytes(count) < WORTH_A_PACK {
            true => self.git.call("unpack-objects -q"),
            false => self.git.call("index-pack --stdin --fix-thin"),
        };
        call.reading(pack).run().map(drop)
    }

    /// Takes in a worker's pack, unless an object in it is malformed or names one that is missing.
    pub fn unpack_work(&self, pack: File) -> Result<()> {
        self.git.call("unpack-objects -q --strict").reading(pack).run().map(drop)
    }
}
