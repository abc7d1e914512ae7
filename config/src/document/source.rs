//! Reading a file's text, within the size limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Fault, InputError};

pub(crate) const MAX_BYTES: usize = 16 << 20;

/// A file's text, with `\n` line ends and no byte-order mark.
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Self, InputError> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| unreadable(&name, &error))?;
        Self::read(name, file)
    }

    pub(crate) fn stdin() -> Result<Self, InputError> {
        Self::read("<stdin>".into(), io::stdin().lock())
    }

    pub(crate) fn open_if_present(path: &Path) -> Result<Option<Self>, InputError> {
        // A dangling link is present: going on without the settings behind it would be a silent change.
        match path.symlink_metadata().map_err(|error| error.kind()) {
            Err(io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
            _ => Self::open(path).map(Some),
        }
    }

    pub(crate) fn read(name: String, reader: impl Read) -> Result<Self, InputError> {
        let mut raw = reader.take(MAX_BYTES as u64 + 1);
        let mut bytes = Vec::new();
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(&mut raw)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(&name, &error))?;
        if raw.limit() == 0 {
            let fault = Fault::new("it is larger than 16 MB");
            return Err(fault
                .hint("split it, or keep long texts in files that prompts refer to")
                .in_file(&name, ""));
        }
        let refuse = |cause, text: &str, at| {
            Fault::new(cause).at(at).hint("save it as UTF-8").in_file(&name, text)
        };
        let text = String::from_utf8(bytes).map_err(|error| {
            let shown = String::from_utf8_lossy(error.as_bytes());
            refuse("this is not UTF-8 text", &shown, error.utf8_error().valid_up_to())
        })?;
        if let Some(at) = text.find('\0') {
            return Err(refuse("this is not plain UTF-8 text: it holds a NUL byte", &text, at));
        }
        let text =
            if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text };
        Ok(Self { name, text })
    }

    pub(crate) fn blame(&self, fault: Fault) -> InputError {
        fault.in_file(&self.name, &self.text)
    }
}

fn unreadable(name: &str, error: &io::Error) -> InputError {
    Fault::new(format!("cannot read it: {error}"))
        .hint("check the file's path and permissions")
        .in_file(name, "")
}
