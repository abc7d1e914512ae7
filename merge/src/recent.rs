//! A cache of the commits and trees that were read last. Each merge reads the same few over and
//! over, and a loose object costs a mapping every time.

use std::collections::HashMap;

use gix::objs::Kind;
use parking_lot::Mutex;

const MOST_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Recent(Mutex<Held>);

#[derive(Default)]
struct Held {
    objects: HashMap<gix::ObjectId, (Kind, Box<[u8]>)>,
    bytes: usize,
}

impl Recent {
    /// Puts the object's content in `buffer`.
    pub fn get(&self, id: &gix::oid, buffer: &mut Vec<u8>) -> Option<Kind> {
        let held = self.0.lock();
        let (kind, content) = held.objects.get(id)?;
        buffer.clear();
        buffer.extend_from_slice(content);
        Some(*kind)
    }

    pub fn keep(&self, id: &gix::oid, kind: Kind, content: &[u8]) {
        if kind == Kind::Blob || content.len() > MOST_BYTES / 8 {
            return;
        }
        let mut held = self.0.lock();
        if held.bytes > MOST_BYTES {
            *held = Held::default();
        }
        held.bytes += content.len();
        held.objects.insert(id.into(), (kind, content.into()));
    }
}
