//! A call that edits a file, as a diff.

use deepcode_report::text::{block, size};
use itertools::Itertools;
use serde_json::Value;

/// Longer texts take too long to compare, and are shown whole.
const MOST_COMPARED: usize = 256 << 10;

/// With a heading for what its lines would not show. `file` is its text, or else its size.
pub fn for_approval(tool: &str, arguments: &Value, file: Result<String, u64>) -> Option<String> {
    let text = file.as_ref().ok().map(|text| text.replace("\r\n", "\n"));
    let diff = of_call(tool, arguments, text.as_deref())?;
    let heading = match file {
        Err(bytes) if tool == "write_file" => {
            format!("It replaces the whole file, of {}.\n", size(bytes))
        }
        _ if arguments["replace_all"] == true => "It changes every match in the file.\n".into(),
        _ if diff.is_empty() => "It changes no line's text, but may change line ends.\n".into(),
        _ => String::new(),
    };
    Some(heading + &diff)
}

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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_approval_shows_no_less_than_the_call_would_do() {
        let shown = |tool, arguments, file| for_approval(tool, &arguments, file).unwrap();
        assert!(
            shown("write_file", json!({"content": "x"}), Err(2 << 20))
                .starts_with("It replaces the whole file")
        );
        assert!(
            shown("write_file", json!({"content": "a\n"}), Ok("a\r\n".into()))
                .contains("line ends")
        );
        let everywhere = json!({"old_string": "a\nb", "new_string": "c", "replace_all": true});
        assert_eq!(
            shown("edit_file", everywhere, Ok("a\r\nb\r\n.\r\n".repeat(3))).matches("+c").count(),
            3
        );
    }
}
