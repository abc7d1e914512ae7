//! Results that are too large for the conversation.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use deepcode_text::{head, tail};

use crate::TurnContext;

/// The most of one line that `read_file` shows.
pub(super) const LINE: usize = 2000;

const PREFIX: &str = "kept-";

/// Puts `text` in a file that the model can page through, and returns its ends. It blocks.
pub(crate) fn spill(turn: &TurnContext, text: &str) -> String {
    let (mut folded, mut lines) = (String::with_capacity(text.len()), 0);
    for mut line in text.lines() {
        loop {
            let (piece, rest) = line.split_at(line.floor_char_boundary(LINE));
            folded.extend([piece, "\n"]);
            (line, lines) = (rest, lines + 1);
            if rest.is_empty() {
                break;
            }
        }
    }
    let whole = match keep(turn, &folded) {
        Ok(file) => format!("Use read_file or grep on all {lines} lines, in {}", file.display()),
        Err(error) => format!("It could not be kept: {error}"),
    };
    let (room, size) = (turn.result_room() / 4, text.len());
    let (head, tail) = (head(text, room), tail(text, room));
    format!("{head}\n[The middle of this result of {size} bytes is left out. {whole}]\n{tail}")
}

/// Writes a new file beside the thread's log, where the task can read and cannot write.
pub(super) fn keep(turn: &TurnContext, text: &str) -> io::Result<PathBuf> {
    let mut file =
        tempfile::Builder::new().prefix(PREFIX).suffix(".txt").tempfile_in(turn.state_dir())?;
    file.write_all(text.as_bytes())?;
    Ok(file.keep()?.1)
}

/// Where the file that [`keep`] gave as `path` is now. The thread may have moved since, as to
/// another worker.
pub(super) fn kept_file(state_dir: &Path, path: &str) -> Option<PathBuf> {
    let (folder, name) = path.rsplit_once('/')?;
    let is_kept =
        name.starts_with(PREFIX) && Path::new(folder).file_name() == state_dir.file_name();
    Some(state_dir.join(name)).filter(|file| is_kept && file.is_file())
}
