//! Enforcing a policy with macOS's `sandbox-exec`.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Area, Policy, Records};
use crate::Keepers;
use crate::paths::find_on;
use crate::supervisor::wire::{Launch, Report};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// A later rule beats an earlier one. `ps` is setuid, which a sandbox forbids, and a nested
/// `deepcode` needs it to find its supervisor.
const PREAMBLE: &str = r#"(version 1)
(allow default)
(deny file-write*)
(deny file-read-data)
(deny signal)
(allow signal (target same-sandbox))
(allow process-exec (literal "/bin/ps") (with no-sandbox))
(allow file-write* (subpath "/dev/fd") (literal "/dev/dtracehelper") (regex #"^/dev/ttys[0-9]+$"))
"#;

/// The records that a profile can tell by their names alone.
const LOGS: &str = r#" (vnode-type REGULAR-FILE) (regex #"(\.log|log\.txt|log\.jsonl)$")"#;

pub fn probe() -> Result<String, String> {
    let everything = Area { root: "/".into(), except: Vec::new() };
    let mut command =
        Profile::new(&Policy { read: vec![everything], ..Policy::default() }).command();
    match command.arg("/usr/bin/true").stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok("sandbox-exec".to_owned()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        Err(error) => Err(format!("cannot run {SANDBOX_EXEC}: {error}")),
    }
}

pub fn confined(program: &OsStr, policy: &Policy, launch: &Launch) -> Result<Command, Report> {
    // `sandbox-exec` would report a missing program as an exit code of its own.
    let search = launch.env.get("PATH").unwrap_or("/usr/bin:/bin".as_ref());
    let program = find_on(search, program, &launch.dir).ok_or(Report::NotFound)?;
    let mut command = Profile::new(policy).command();
    command.arg(program);
    Ok(command)
}

/// Paths are passed as parameters, so that none is ever read as profile syntax.
struct Profile {
    text: String,
    parameters: Vec<OsString>,
}

impl Profile {
    fn new(policy: &Policy) -> Self {
        let mut profile = Self { text: PREAMBLE.to_owned(), parameters: Vec::new() };
        for area in &policy.read {
            profile.allow("file-read-data", "", area);
        }
        for area in &policy.write {
            profile.allow("file-read-data file-write*", "", area);
        }
        if let Some(Records { keepers: Keepers::All, home, claude, temp, closed, .. }) =
            &policy.records
        {
            for root in [home, claude, temp].into_iter().flatten() {
                let logs = Area { root: root.clone(), except: closed.clone() };
                profile.allow("file-write-data file-write-create", LOGS, &logs);
            }
        }
        // Rules follow paths, so a hole could be moved from under its rule by renaming a parent.
        for area in &policy.write {
            let parents = area.except.iter().flat_map(|hole| hole.ancestors().skip(1));
            for parent in parents.filter(|parent| parent.starts_with(&area.root)) {
                let parent = profile.parameter(parent);
                profile.text += &format!("(deny file-write-unlink (literal {parent}))\n");
            }
        }
        profile
    }

    fn allow(&mut self, operations: &str, filter: &str, area: &Area) {
        let mut filters = format!("(subpath {}){filter}", self.parameter(&area.root));
        for hole in &area.except {
            filters += &format!(" (require-not (subpath {}))", self.parameter(hole));
        }
        self.text += &format!("(allow {operations} (require-all {filters}))\n");
    }

    fn parameter(&mut self, path: &Path) -> String {
        let name = format!("P{}", self.parameters.len());
        let mut definition = OsString::from(format!("-D{name}="));
        definition.push(path);
        self.parameters.push(definition);
        format!("(param \"{name}\")")
    }

    fn command(self) -> Command {
        let mut command = Command::new(SANDBOX_EXEC);
        command.arg("-p").arg(self.text).args(self.parameters).arg("--");
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_parameters_and_never_syntax() {
        let sly = "/w/\")) (allow default) ;\n";
        let profile = Profile::new(&Policy {
            read: vec![Area { root: "/".into(), except: vec!["/me/.ssh".into()] }],
            write: vec![Area { root: "/w".into(), except: vec![sly.into()] }],
            records: None,
        });
        let rules = r#"(allow file-read-data (require-all (subpath (param "P0")) (require-not (subpath (param "P1")))))
(allow file-read-data file-write* (require-all (subpath (param "P2")) (require-not (subpath (param "P3")))))
(deny file-write-unlink (literal (param "P4")))
"#;
        assert_eq!(profile.text.strip_prefix(PREAMBLE), Some(rules));
        let sly = format!("-DP3={sly}");
        assert_eq!(profile.parameters, ["-DP0=/", "-DP1=/me/.ssh", "-DP2=/w", &sly, "-DP4=/w"]);
    }
}
