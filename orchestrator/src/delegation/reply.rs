//! What the tools say: short enough for a model's context, with a way to read the rest.

use deepcode_run::Hold;
use deepcode_run::mail::{Delivery, ParentMail};
use deepcode_text::{shorten, tail};
use serde_json::{Value, json};

use crate::tools::{ToolError, ToolResult, receipt};
use crate::view::report::{Report, Status, TaskReport};

/// The bytes of agents' text in one reply.
pub(super) const PAGE: usize = 16 << 10;
/// The entries of a list of tasks in one reply.
pub(super) const ROWS: usize = 50;
const LINE: usize = 300;

/// `object` without its null and empty fields, other than `tasks` and `output`.
pub(super) fn tidy(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, value| {
            matches!(key.as_str(), "tasks" | "output") || !(value.is_null() || *value == json!([]))
        });
    }
    object
}

/// The start and the end, where a test's output says the most.
fn ends(text: &str, room: usize) -> String {
    if text.len() <= room {
        return text.into();
    }
    format!("{}\n{}", shorten(text, room / 4), tail(text, room * 3 / 4))
}

/// As many of `paths` as fit in `room`.
pub(super) fn some(paths: &[String], room: usize) -> &[String] {
    let mut used = 0;
    let fits = |path: &&String| {
        used += path.len() + 3;
        used <= room
    };
    &paths[..paths.iter().take_while(fits).count()]
}

/// Up to `room` bytes from `offset`, in whole lines where it can, and where the rest begins.
pub(super) fn page(text: &str, offset: usize, room: usize) -> ToolResult<(&str, Option<usize>)> {
    if offset > text.len() {
        let cause = format!("`offset` is past the end, which is at {}", text.len());
        return Err(ToolError::arguments(cause, "start again from 0"));
    }
    let start = text.floor_char_boundary(offset);
    let rest = &text[start..];
    if rest.len() <= room {
        return Ok((rest, None));
    }
    let most = rest.floor_char_boundary(room);
    let end = rest[..most].rfind('\n').filter(|&at| at > room / 2).map_or(most, |at| at + 1);
    Ok((&rest[..end], Some(start + end)))
}

/// A task in one line.
pub(super) fn row(task: &TaskReport, doing: Option<&str>) -> Value {
    tidy(json!({
        "name": task.name, "run": task.run, "state": task.state, "agent": task.agent,
        "worker": task.worker,
        "reason": task.reason.as_deref().map(|reason| shorten(reason, LINE / 2)),
        "doing": doing.map(|action| shorten(action, LINE / 2)),
    }))
}

/// A task in full, with `room` for its answer from `offset`, and less for each other long part.
pub(super) fn result(
    task: &TaskReport,
    run: &Report,
    offset: usize,
    room: usize,
) -> ToolResult<Value> {
    let (answer, rest) = page(task.answer.as_deref().unwrap_or_default(), offset, room)?;
    let sent = task.mail.iter().rev().filter(|sent| sent.from == "parent");
    let undelivered = sent.filter(|sent| sent.delivery != Delivery::Delivered);
    let overlaps = task.overlaps.iter().filter(|_| !task.state.is_at_rest()).take(5);
    let overlaps = overlaps.map(|it| json!({"with": it.with, "files": some(&it.files, LINE)}));
    let mut result = tidy(json!({
        "name": task.name, "run": task.run, "state": task.state, "agent": task.agent,
        "worker": task.worker,
        "attempts": task.attempts, "commit": task.commit, "cost_usd": task.usage.cost_usd,
        "answer": task.answer.as_ref().map(|_| answer), "answer_continues_at": rest,
        "files": some(&task.files, room / 4), "file_count": task.file_count,
        "test_changes": some(&Vec::from_iter(task.test_changes.iter().map(ToString::to_string)), room / 8),
        "conflicts": some(&task.conflicts, room / 8), "withheld": some(&task.withheld, room / 8),
        "saved": task.saved.as_ref().filter(|_| !task.state.is_success()),
        "reason": task.reason.as_deref().map(|reason| shorten(reason, LINE.max(room / 8))),
        "check_output": task.failure.as_ref().map(|failure| ends(&failure.output, room / 2)),
        "undelivered": undelivered.take(5).map(receipt).collect::<Vec<_>>(),
        "overlaps": overlaps.collect::<Vec<_>>(),
        "next": next(task, run, rest),
    }));
    match &task.output {
        Some(output) if output.to_string().len() > room => {
            result["output_omitted"] = "too long for this reply; it is the JSON in `answer`".into();
        }
        Some(output) if offset == 0 => result["output"] = output.clone(),
        _ => {}
    }
    Ok(result)
}

fn next(task: &TaskReport, run: &Report, rest: Option<usize>) -> String {
    let id = &task.run;
    let place = match task.branch.as_ref().unwrap_or(&run.target) {
        _ if run.uncommitted => "in the checkout's files, uncommitted".into(),
        branch => format!("on {branch}"),
    };
    let again = match task.takes_mail {
        true => "Tell it how to go on with send_message, or spawn it afresh under the same name.",
        false => "Spawn it again under the same name once the cause is fixed.",
    };
    let saved =
        if task.saved.is_some() { " Its work is saved, and get_diff shows it." } else { "" };
    let mut next = match task.state {
        Status::Queued | Status::Running | Status::Checking => {
            "It is not done; call wait_agent.".into()
        }
        Status::Landed => format!(
            "Its change is {place}, {}. get_diff shows it; read those files again before you edit them.",
            if task.checked {
                "and passed the project's check"
            } else {
                "untested by any check of the project's"
            }
        ),
        Status::Unchanged => "It changed nothing; its answer is its result.".into(),
        Status::Held if task.needs_approval || run.hold == Some(Hold::Review) => format!(
            "Its work is accepted, and waits for the user's review. Do not land it yourself: tell them \
             that `deepcode land {id}/{}` does.",
            task.name
        ),
        Status::Held => format!(
            "Its work is accepted but is not {place}: see `reason`. Once that is put right, call \
             land_task. Or give it up with drop_task."
        ),
        Status::Stopped if task.resumable && task.agent.is_none() => {
            format!(
                "Nothing landed.{saved} Spawn it again, or run `deepcode resume {id}` in a shell."
            )
        }
        Status::Conflict | Status::Rejected | Status::Failed | Status::Stopped => {
            format!("This work did not land.{saved} {again}")
        }
        Status::Skipped => {
            "It did not start. Get what it needs to land first: see `reason`.".into()
        }
        Status::Undone => "The user took its work back. Ask them before you redo it.".into(),
    };
    if !task.withheld.is_empty() {
        next += " The `withheld` files look like secrets and were not committed; tell the user.";
    }
    if let Some(offset) = rest {
        next += &format!(" For the rest of the answer, call get_result with offset {offset}.");
    }
    next
}

/// A task's message to the parent.
pub(super) fn note(note: &ParentMail, offset: usize, room: usize) -> ToolResult<Value> {
    let (text, rest) = page(&note.text, offset, room)?;
    let more = rest
        .map(|offset| format!("get_result with this name, mail {} and offset {offset}", note.id.0));
    Ok(tidy(json!({"id": note.id, "from": note.from, "text": text, "more": more})))
}
