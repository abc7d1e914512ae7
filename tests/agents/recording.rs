//! Records what the real CLIs write, for the replay tests of `deepcode-worker`.

use std::fs;
use std::path::Path;

use crate::bench::{Bench, Outcome};
use crate::user::{write, write_script};

impl Bench {
    /// Takes a turn. With `RECORD_STREAMS` set, it also rewrites `fixtures/streams/<cli>/<name>.*`.
    pub fn recorded(&mut self, name: &str, turn: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        if is_recording() { self.tapped(Some(name), turn) } else { turn(self) }
    }

    /// Like [`Self::recorded`], and the CLI's stdout can be followed in `jsonl` in the environment's `tmp`.
    pub fn tapped(
        &mut self,
        name: Option<&str>,
        turn: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        let recorder = self.user.root.join("recorder").join(self.name());
        let real = std::mem::replace(&mut self.program, recorder);
        let tee = r#"2> >(tee "$TMPDIR/log" >&2) | tee "$TMPDIR/jsonl""#;
        write_script(&self.program, &format!(r#"'{}' "$@" {tee}"#, real.display()));
        let outcome = turn(self);
        self.program = real;
        let Some(name) = name.filter(|_| is_recording()) else { return outcome };

        let streams = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/streams");
        let root = self.user.root.to_str().unwrap();
        // Claude Code also names folders after paths.
        let flattened = root.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let host = format!(r#""serverName":"{}""#, hostname());
        for kind in ["jsonl", "log"] {
            let text = fs::read_to_string(self.exec_env.tmp.join(kind)).unwrap();
            let text = text.replace(root, "/scratch").replace(&flattened, "-scratch");
            let text = text.replace(&host, r#""serverName":"host""#);
            if kind == "jsonl" || text.contains(r#""http_status_code":429"#) {
                write(&streams.join(self.name()).join(name).with_extension(kind), text);
            }
        }
        outcome
    }
}

fn is_recording() -> bool {
    std::env::var_os("RECORD_STREAMS").is_some()
}

fn hostname() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim().to_owned()
}
