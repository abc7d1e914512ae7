//! One message of a link, as the stream has it.

use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::Message;
use crate::streams::LARGEST_MESSAGE;

#[derive(Serialize, Deserialize)]
pub(crate) struct Frame {
    /// The end that sent it.
    pub from: u64,
    /// From 0. A message that is delivered again comes out of order.
    pub number: u64,
    pub content: Content,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Content {
    /// It only takes up a number, so that the loss of the frame before it shows.
    Nothing,
    Inline {
        head: Vec<u8>,
        body: Vec<u8>,
    },
    /// In the object store, under the frame's id.
    Blob {
        head: usize,
    },
}

impl Frame {
    pub fn id(&self) -> String {
        format!("{:016x}-{}", self.from, self.number)
    }
}

impl Content {
    pub fn of(message: &Message) -> io::Result<Self> {
        let size = message.body.as_ref().map_or(Ok(0), |it| it.metadata().map(|it| it.len()))?;
        if message.head.len() as u64 + size > LARGEST_MESSAGE as u64 {
            return Ok(Self::Blob { head: message.head.len() });
        }
        let mut body = vec![0; size as usize];
        message.body.iter().try_for_each(|file| file.read_exact_at(&mut body, 0))?;
        Ok(Self::Inline { head: message.head.clone(), body })
    }
}

impl Message {
    pub(crate) fn of_parts(head: Vec<u8>, body: &[u8]) -> io::Result<Self> {
        let write = || {
            let mut file = tempfile::tempfile()?;
            file.write_all(body)?;
            file.rewind().map(|()| file)
        };
        Ok(Self { head, body: (!body.is_empty()).then(write).transpose()? })
    }
}
