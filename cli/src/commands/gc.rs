//! `deepcode gc`.

use std::collections::BTreeMap;

use deepcode_orchestrator::{Garbage, GcOptions};
use deepcode_report::text::{self, count, line};
use serde_json::json;

use super::{Invocation, Outcome};
use crate::args::Gc;
use crate::failure::Exit;
use crate::output::{print, print_json};

impl Invocation {
    pub(super) fn gc(&self, Gc { discard, dry_run, older_than }: Gc) -> Outcome {
        let discard =
            discard.iter().map(|what| self.workspace.find(Some(what))).collect::<Result<_, _>>()?;
        let swept = self.workspace.gc(&GcOptions { dry_run, older_than, discard })?;
        let bytes = |freed| {
            swept.iter().filter(|item| item.kept.is_none() == freed).map(|item| item.bytes).sum()
        };
        let (freed, kept): (u64, u64) = (bytes(true), bytes(false));
        if self.json {
            print_json(
                &json!({"version": 1, "dry_run": dry_run, "freed_bytes": freed, "kept_bytes": kept, "items": swept}),
            );
            return Ok(Exit::Success);
        }
        let verb = if dry_run { "would free" } else { "freed" };
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for item in &swept {
            groups.entry((item.kept, item.kind)).or_default().push(item);
        }
        let (mut rows, mut named) = (Vec::new(), Vec::new());
        for ((why, kind), items) in groups {
            let bytes: u64 = items.iter().map(|item| item.bytes).sum();
            let size = if bytes > 0 { text::size(bytes) } else { String::new() };
            let fate = why.map_or(verb, |_| "kept");
            rows.push([fate.into(), noun(kind, items.len()), size, why.unwrap_or_default().into()]);
            let is_work =
                why.is_some() && !matches!(kind, Garbage::Slot | Garbage::Logs | Garbage::Store);
            let names = items.iter().filter(|_| is_work).take(20).map(|item| line(&item.name));
            named.push(names.map(|name| format!("\n      {name}")).collect::<String>());
        }
        let keeps_work = named.iter().any(|names| !names.is_empty());
        for (row, names) in text::table(&rows).into_iter().zip(named) {
            print(format!("  {row}{names}"));
        }
        print(format!("In all: {verb} {}, kept {}.", text::size(freed), text::size(kept)));
        if keeps_work {
            print(
                "Unlanded work is deleted only by name: `deepcode gc RUN` or `deepcode gc TASK`.",
            );
        }
        Ok(Exit::Success)
    }
}

fn noun(kind: Garbage, number: usize) -> String {
    match kind {
        Garbage::Slot => count(number, "slot"),
        Garbage::Logs => format!("the logs of {}", count(number, "run")),
        Garbage::SavedRef => count(number, "saved ref"),
        Garbage::Branch => format!("{number} run branch{}", if number == 1 { "" } else { "es" }),
        Garbage::Withheld => format!("withheld files of {}", count(number, "task")),
        Garbage::SetAside => count(number, "set-aside slot"),
        Garbage::Store => "the event log".into(),
    }
}
