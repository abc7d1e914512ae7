//! The `read_file` tool.

use serde_json::{Value, json};

use super::spill::LINE;
use super::{Effect, FileTool, Output, number};
use crate::{CallContext, Image, ToolSpec};

pub(super) fn read_file() -> FileTool {
    let spec = ToolSpec::new(
        "read_file",
        "Reads a text file or an image. Each line is shown after its number and a tab. A long \
         file comes in pages.",
        json!({
            "file_path": { "type": "string", "minLength": 1 },
            "offset": { "type": "integer", "description": "The first line to show, from 1." },
            "limit": { "type": "integer", "description": "How many lines to show." },
        }),
        &["file_path"],
    );
    FileTool { spec, effect: Effect::Read, path: "file_path", run: read }
}

fn read(arguments: &Value, cx: &CallContext) -> Output {
    let first = number(arguments, "offset").unwrap_or(1).max(1);
    let limit = number(arguments, "limit").unwrap_or(usize::MAX);
    let content = cx.turn().files().read(cx.path())?;
    if let Some(image) = Image::of(&content) {
        cx.show(image?);
        return Ok(format!("An image of {} bytes.", content.len()));
    } else if is_binary(&content) {
        return Err(format!("This file of {} bytes is binary, or UTF-16.", content.len()));
    }
    page(&String::from_utf8_lossy(&content), first, limit, cx.turn().result_room())
}

pub(super) fn is_binary(content: &[u8]) -> bool {
    content[..content.len().min(8192)].contains(&0)
}

fn page(content: &str, first: usize, limit: usize, room: usize) -> Output {
    let content = content.trim_start_matches('\u{feff}');
    let total = content.lines().count();
    match total {
        0 => return Ok("The file is empty.".into()),
        _ if first > total => return Err(format!("The file has only {total} lines.")),
        _ => {}
    }
    let mut shown = String::new();
    for (index, line) in content.lines().enumerate().skip(first - 1) {
        let (number, kept) = (index + 1, line.floor_char_boundary(LINE));
        // The notes that may follow have to fit too.
        if number > first && (number - first >= limit || shown.len() + kept + 200 > room) {
            shown +=
                &format!("[Lines {first} to {index} of {total}. Read on with offset {number}.]");
            break;
        }
        shown += &format!("{number}\t{}", &line[..kept]);
        if kept < line.len() {
            shown += &format!(" [and {} more bytes; use bash to see them]", line.len() - kept);
        }
        shown.push('\n');
    }
    Ok(shown)
}
