//! Enforcing a policy with macOS's `sandbox-exec`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::policy::Right;
use super::{Area, Level, Machine, Policy};
use crate::paths::find_on;
use crate::supervisor::wire::{Launch, Report, Reporter};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// A later rule beats an earlier one. `ps` is setuid, which a sandbox forbids, and a nested
/// `deepcode` needs it to find its supervisor.
const PREAMBLE: &str = r#"(version 1)
(allow default)
(deny file-write*)
(deny file-read-data)
(deny signal)
(deny network-outbound network-inbound)
(allow signal (target same-sandbox))
(allow process-exec (literal "/bin/ps") (with no-sandbox))
(allow file-read-data file-write* (subpath "/dev/fd") (literal "/dev/dtracehelper") (regex #"^/dev/ttys[0-9]+$"))
(allow network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"#;

pub fn probe() -> Result<Machine, String> {
    let mut command = Command::new(SANDBOX_EXEC);
    command.arg("-p").arg(format!("{PREAMBLE}(allow file-read-data)")).arg("/usr/bin/true");
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(Machine {
            level: Level::Basic,
            mechanism: "sandbox-exec".into(),
            to_unlock: None,
            has_broker: false,
        }),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        Err(error) => Err(format!("cannot run {SANDBOX_EXEC}: {error}")),
    }
}

pub fn before_fork(_: &Policy) -> io::Result<()> {
    Ok(())
}

pub fn after_fork(_: &Policy) -> io::Result<()> {
    Ok(())
}

pub fn after_end() {}

pub fn command(
    program: &OsStr,
    policy: &Policy,
    launch: &Launch,
    gateway: u16,
) -> Result<Command, Report> {
    // `sandbox-exec` would report a missing program as an exit code of its own.
    let search = launch.env.get("PATH").unwrap_or("/usr/bin:/bin".as_ref());
    let program = find_on(search, program, &launch.dir).ok_or(Report::NotFound)?;
    // A profile cannot tell a task's own servers from others, so those that are up now are closed.
    let table = Command::new("/usr/sbin/netstat").args(["-an", "-p", "tcp"]).output();
    let table = table.map_err(|error| Report::NoSandbox(format!("cannot run netstat: {error}")))?;
    let mut closed = listening_ports(&String::from_utf8_lossy(&table.stdout));
    closed.retain(|port| *port != gateway && !launch.open_ports.contains(port));
    let mut command = Profile::new(policy, &closed).command();
    command.arg(program);
    Ok(command)
}

pub fn spawn(
    mut command: Command,
    _: Policy,
    _: &Launch,
    _: u16,
    _: Reporter,
    _: [OwnedFd; 2],
) -> Result<Child, Report> {
    command.spawn().map_err(|error| Report::not_started(&error))
}

fn listening_ports(table: &str) -> Vec<u16> {
    let listening = table.lines().filter(|line| line.trim_end().ends_with("LISTEN"));
    listening
        .filter_map(|line| line.split_whitespace().nth(3)?.rsplit('.').next()?.parse().ok())
        .collect()
}

/// Paths are passed as parameters, so that none is ever read as profile syntax.
struct Profile {
    text: String,
    parameters: Vec<OsString>,
}

impl Profile {
    fn new(policy: &Policy, closed_ports: &[u16]) -> Self {
        let mut profile = Self { text: PREAMBLE.to_owned(), parameters: Vec::new() };
        let (read, write) = (policy.areas(Right::Read), policy.areas(Right::Write));
        read.iter().for_each(|area| profile.allow("file-read-data", area));
        write.iter().for_each(|area| profile.allow("file-write*", area));
        let above = read.iter().flat_map(|area| area.root.ancestors().skip(1));
        for folder in std::collections::BTreeSet::from_iter(above) {
            profile.add("allow file-read-data", "literal", folder);
        }
        // Rules follow paths, so a hole could be moved from under its rule by renaming a parent.
        for area in &write {
            let parents = area.except.iter().flat_map(|hole| hole.ancestors().skip(1));
            for parent in parents.filter(|parent| parent.starts_with(area.root)) {
                profile.add("deny file-write-unlink", "literal", parent);
            }
        }
        for path in policy.private.iter().chain(&policy.sockets) {
            profile.add("allow network-outbound network-inbound", "subpath", path);
        }
        for port in closed_ports {
            profile.text += &format!("(deny network-outbound (remote ip \"localhost:{port}\"))\n");
        }
        profile
    }

    fn add(&mut self, rule: &str, filter: &str, path: &Path) {
        let path = self.parameter(path);
        self.text += &format!("({rule} ({filter} {path}))\n");
    }

    fn allow(&mut self, operations: &str, area: &Area) {
        let mut filters = format!("(subpath {})", self.parameter(area.root));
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
        let policy =
            Policy::of(&[("/", Right::Hidden), ("/w", Right::Write), (sly, Right::Hidden)]);
        let profile = Profile::new(&policy, &[5432]);
        let rules = r#"(allow file-read-data (require-all (subpath (param "P0")) (require-not (subpath (param "P1")))))
(allow file-write* (require-all (subpath (param "P2")) (require-not (subpath (param "P3")))))
(allow file-read-data (literal (param "P4")))
(deny file-write-unlink (literal (param "P5")))
(deny network-outbound (remote ip "localhost:5432"))
"#;
        assert_eq!(profile.text.strip_prefix(PREAMBLE), Some(rules));
        let (read, write) = (format!("-DP1={sly}"), format!("-DP3={sly}"));
        assert_eq!(profile.parameters, ["-DP0=/w", &read, "-DP2=/w", &write, "-DP4=/", "-DP5=/w"]);
    }

    #[test]
    fn the_ports_that_listen_are_read_from_netstat() {
        let table = "tcp4 0 0 127.0.0.1.5432 *.* LISTEN\ntcp46 0 0 *.80 *.* LISTEN \n\
                     tcp4 0 0 10.0.0.2.50000 10.0.0.1.443 ESTABLISHED\n";
        assert_eq!(listening_ports(table), [5432, 80]);
    }
}
