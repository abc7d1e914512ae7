//! The `write_file` and `edit_file` tools.

use memchr::memmem;
use serde_json::{Value, json};

use super::{Effect, FileTool, Output, text};
use crate::{CallContext, ToolSpec};

pub(super) fn write_file() -> FileTool {
    let spec = ToolSpec::new(
        "write_file",
        "Creates a file, with its folders, or replaces all of one. To change part of a file, \
         use edit_file.",
        json!({
            "file_path": { "type": "string", "minLength": 1 },
            "content": { "type": "string" },
        }),
        &["file_path", "content"],
    );
    FileTool { spec, effect: Effect::Write, path: "file_path", run: write }
}

fn write(arguments: &Value, cx: &CallContext) -> Output {
    let (files, content) = (cx.turn().files(), text(arguments, "content"));
    files.write(cx.path(), content.as_bytes())?;
    Ok(format!("Wrote {} bytes to {}.", content.len(), files.show(cx.path()).display()))
}

pub(super) fn edit_file() -> FileTool {
    let spec = ToolSpec::new(
        "edit_file",
        "Replaces a piece of a file. old_string must match exactly, with its indentation and \
         without line numbers, and in only one place unless replace_all is set.",
        json!({
            "file_path": { "type": "string", "minLength": 1 },
            "old_string": { "type": "string", "minLength": 1 },
            "new_string": { "type": "string" },
            "replace_all": { "type": "boolean" },
        }),
        &["file_path", "old_string", "new_string"],
    );
    FileTool { spec, effect: Effect::Write, path: "file_path", run: edit }
}

fn edit(arguments: &Value, cx: &CallContext) -> Output {
    let (old, new) = (text(arguments, "old_string"), text(arguments, "new_string"));
    let (files, all) = (cx.turn().files(), arguments["replace_all"] == true);
    let (edited, count) = replace(&files.read(cx.path())?, &old, &new, all)?;
    files.write(cx.path(), &edited)?;
    let places = if count == 1 { "1 place".into() } else { format!("{count} places") };
    Ok(format!("Changed {places} in {}.", files.show(cx.path()).display()))
}

/// Works on bytes, so that the rest of a file in any encoding stays as it is.
fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<(Vec<u8>, usize), String> {
    const LARGEST: usize = 64 << 20;
    if old == new {
        return Err("old_string and new_string are the same.".into());
    }
    // The model is shown no carriage returns, and writes none.
    let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let is_crlf = if old.contains('\n') {
        memmem::find(content, with_crlf(old).as_bytes()).is_some()
    } else {
        memchr::memchr(b'\n', content).is_some_and(|at| content[..at].ends_with(b"\r"))
    };
    let (old, new) =
        if is_crlf { (with_crlf(old), with_crlf(new)) } else { (old.into(), new.into()) };
    let places: Vec<_> = memmem::find_iter(content, old.as_bytes()).collect();
    let Some(first) = places.first() else {
        return Err(
            "old_string is not in the file. Read the file, and copy the text exactly.".into()
        );
    };
    // A second place may overlap the first.
    if !all && memmem::find(&content[first + 1..], old.as_bytes()).is_some() {
        let count = places.len().max(2);
        return Err(format!(
            "old_string is in {count} places. Add the lines around the one you mean, or set replace_all."
        ));
    }
    if places.len().saturating_mul(new.len()) > LARGEST {
        return Err("The file would be too large.".into());
    }
    let (mut edited, mut from) = (Vec::with_capacity(content.len()), 0);
    for at in &places {
        edited.extend_from_slice(&content[from..*at]);
        edited.extend_from_slice(new.as_bytes());
        from = at + old.len();
    }
    edited.extend_from_slice(&content[from..]);
    Ok((edited, places.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_line_endings_and_foreign_bytes() {
        let edit = |content: &[u8], old, new| replace(content, old, new, false).unwrap().0;
        assert_eq!(edit(b"a\r\nb\r\ncaf\xe9\r\n", "a\nb", "x\ny"), b"x\r\ny\r\ncaf\xe9\r\n");
        assert_eq!(edit(b"a\r\nb\r\n", "b", "b\nc"), b"a\r\nb\r\nc\r\n");
        assert_eq!(edit(b"a\nb\n", "b", "b\nc"), b"a\nb\nc\n");
    }

    #[test]
    fn an_ambiguous_edit_is_refused() {
        assert!(replace(b"a a", "a", "b", false).unwrap_err().contains("in 2 places"));
        assert!(replace(b"}\n}\n}\n", "}\n}", "}", false).is_err());
        assert_eq!(replace(b"a a", "a", "b", true).unwrap(), (b"b b".to_vec(), 2));
    }
}
