//! A call that edits a file, as a diff.

use deepcode_report::text::block;
use itertools::Itertools;
use serde_json::Value;

/// Longer texts take too long to compare, and are shown whole.
const MOST_COMPARED: usize = 256 << 10;

/// `None` for a tool that edits no file. `file` is what that holds now, if it is known.
pub fn of_call(tool: &str, arguments: &Value, file: Option<&str>) -> Option<String> {
    let text = |name: &str| arguments[name].as_str();
    Some(match tool {
        "write_file" => compare(file.unwrap_or_default(), text("content")?),
        "edit_file" => {
            let (old, new) = (text("old_string")?, text("new_string")?);
            match file.filter(|file| file.contains(old)) {
                Some(file) if arguments["replace_all"] == true => {
                    compare(file, &file.replace(old, new))
                }
                Some(file) => compare(file, &file.replacen(old, new, 1)),
                None => compare(old, new),
            }
        }
        _ => return None,
    })
}

fn compare(old: &str, new: &str) -> String {
    let [old, new] =
        [old, new].map(|text| text.lines().map(|line| block(line) + "\n").collect::<String>());
    if old.len() + new.len() > MOST_COMPARED {
        let marked = [("-", &old), ("+", &new)].into_iter();
        return marked
            .flat_map(|(mark, text)| {
                text.split_inclusive('\n').map(move |it| format!("{mark}{it}"))
            })
            .collect();
    }
    let row = |line: &diffy::Line<str>| match line {
        diffy::Line::Context(text) => format!(" {text}"),
        diffy::Line::Delete(text) => format!("-{text}"),
        diffy::Line::Insert(text) => format!("+{text}"),
    };
    let patch = diffy::create_patch(&old, &new);
    patch.hunks().iter().map(|hunk| hunk.lines().iter().map(row).join("")).join("…\n")
}

/// What `git diff` printed, with one heading for each file.
pub fn of_patch(patch: &[u8]) -> String {
    let (text, mut is_in_hunk) =
        (block(&String::from_utf8_lossy(patch).replace("\r\n", "\n")), false);
    let rows = text.lines().filter_map(|line| {
        let file =
            line.strip_prefix("diff --git ").map(|it| it.rsplit_once(" b/").map_or(it, |it| it.1));
        is_in_hunk = file.is_none() && (is_in_hunk || line.starts_with("@@"));
        let is_noise =
            !is_in_hunk && ["index ", "--- ", "+++ "].iter().any(|it| line.starts_with(it));
        (!is_noise).then(|| format!("{}\n", file.unwrap_or(line)))
    });
    rows.collect()
}
