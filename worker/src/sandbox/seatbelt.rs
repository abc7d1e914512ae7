//! Enforcing a policy with macOS's `sandbox-exec`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use deepcode_types::{Denial, Host};
use regex::Regex;

use super::policy::Right;
use super::{Area, Level, Machine, Policy};
use crate::paths::find_on;
use crate::supervisor::wire::{Launch, Opening, Report, Reporter};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

const PREAMBLE: &str = include_str!("seatbelt.sb");

/// The system's check of a certificate fetches the URLs in it from outside the sandbox, so it is
/// closed unless the network is open.
const OPEN_NETWORK: &str = r#"(allow network-outbound (remote tcp))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent"))
"#;
/// For programs that can check certificates by themselves.
const CERTIFICATES: &str = "/etc/ssl/cert.pem";
/// From here on, the system chooses the ports.
const FIRST_CHOSEN_PORT: u16 = 49152;

pub fn probe() -> Result<Machine, String> {
    let mut command = Command::new(SANDBOX_EXEC);
    command.arg("-p").arg(format!("{PREAMBLE}(allow file-read*)")).arg("/usr/bin/true");
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(Machine {
            level: Level::Basic,
            mechanism: "sandbox-exec".into(),
            to_unlock: None,
            has_broker: false,
            landlock: None,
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
    let program = find_on(search, program, &launch.cwd).ok_or(Report::NotFound)?;
    let ports = [&[gateway], &launch.open_ports[..]].concat();
    let mut command = Profile::new(policy, &ports, launch.opening).command();
    command.arg(program);
    Ok(command)
}

pub fn spawn(
    mut command: Command,
    _: Policy,
    launch: &Launch,
    _: (u16, std::os::unix::net::UnixStream),
    _: Reporter,
) -> Result<Child, Report> {
    if launch.opening != Opening::Everything && launch.env.get("SSL_CERT_FILE").is_none() {
        command.env("SSL_CERT_FILE", CERTIFICATES);
    }
    command.spawn().map_err(|error| Report::not_started(&error))
}

/// The local port that a line of output says was refused. The kernel tells nobody else.
pub fn refused_port(line: &str) -> Option<Denial> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:127\.0\.0\.1|localhost|::1\]?)(?:(?::| port )([0-9]+))?")
            .expect("a valid pattern")
    });
    if !line.contains("EPERM") && !line.contains("ot permitted") {
        return None;
    }
    let port = ADDRESS.captures(line)?.get(1).and_then(|port| port.as_str().parse().ok());
    // A port that the system chose will be another one next time.
    let port = port.filter(|port| *port < FIRST_CHOSEN_PORT);
    Some(Denial::Host(Host::at(Ipv4Addr::LOCALHOST.into(), 0).with_port(port)))
}

/// Paths are passed as parameters, so that none is ever read as profile syntax.
struct Profile {
    text: String,
    parameters: Vec<OsString>,
}

impl Profile {
    fn new(policy: &Policy, open_ports: &[u16], opening: Opening) -> Self {
        let mut profile = Self { text: PREAMBLE.to_owned(), parameters: Vec::new() };
        let (read, write) = (policy.areas(Right::Read), policy.areas(Right::Write));
        read.iter().for_each(|area| profile.allow("file-read*", area));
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
            profile.add("allow network-bind network-inbound network-outbound", "subpath", path);
        }
        // A profile cannot tell a task's own servers from others, so no port is open unless listed.
        let all = (opening != Opening::Nothing).then(|| "*".to_owned());
        for port in open_ports.iter().map(u16::to_string).chain(all) {
            profile.text += &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
        }
        if opening == Opening::Everything {
            profile.text += OPEN_NETWORK;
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
        let profile = Profile::new(&policy, &[5432], Opening::Nothing);
        let rules = r#"(allow file-read* (require-all (subpath (param "P0")) (require-not (subpath (param "P1")))))
(allow file-write* (require-all (subpath (param "P2")) (require-not (subpath (param "P3")))))
(allow file-read-data (literal (param "P4")))
(deny file-write-unlink (literal (param "P5")))
(allow network-outbound (remote ip "localhost:5432"))
"#;
        assert_eq!(profile.text.strip_prefix(PREAMBLE), Some(rules));
        let (read, write) = (format!("-DP1={sly}"), format!("-DP3={sly}"));
        assert_eq!(profile.parameters, ["-DP0=/w", &read, "-DP2=/w", &write, "-DP4=/", "-DP5=/w"]);
    }

    /// The profile's rules, one a line.
    fn rules(opening: Opening) -> Vec<String> {
        let text = Profile::new(&Policy::of(&[("/", Right::Hidden)]), &[7], opening).text;
        let text = text.replace("\n  ", " ");
        text.lines().filter(|it| !it.is_empty() && !it.starts_with(';')).map(Into::into).collect()
    }

    #[test]
    fn all_starts_closed_and_no_rule_leads_out() {
        let rules = rules(Opening::Everything);
        assert_eq!(rules[..2], ["(version 1)", "(deny default)"]);
        let ways_out = "no-sandbox security keychain launchservices lsopen appleevent job-creation \
                        pasteboard preference procargs";
        for rule in &rules[2..] {
            assert_eq!(rule.matches('(').count(), rule.matches(')').count(), "{rule}");
            assert!(!ways_out.split(' ').any(|it| rule.to_lowercase().contains(it)), "{rule}");
        }
    }

    #[test]
    fn only_what_the_user_has_opened_is_reached() {
        let reach = |opening| {
            let is_way_out = |it: &String| it.contains("network-outbound") || it.contains("trustd");
            rules(opening).into_iter().filter(is_way_out).collect::<Vec<_>>()
        };
        let [one, all] =
            ["7", "*"].map(|it| format!("(allow network-outbound (remote ip \"localhost:{it}\"))"));
        assert_eq!(reach(Opening::Nothing), [&*one]);
        assert_eq!(reach(Opening::Loopback), [one, all]);
        assert_eq!(reach(Opening::Everything)[2..], Vec::from_iter(OPEN_NETWORK.lines()));
    }

    #[test]
    fn a_refused_port_is_found_in_an_error() {
        for (line, host) in [
            ("Error: connect EPERM 127.0.0.1:5432 - Local (0.0.0.0:0)", Some("localhost:5432")),
            ("dial tcp [::1]:53211: connect: operation not permitted", Some("localhost")),
            ("connect to localhost port 80 failed: Operation not permitted", Some("localhost:80")),
            ("Error: connect ECONNREFUSED 127.0.0.1:5432", None),
            ("cat: /a: Operation not permitted", None),
        ] {
            assert_eq!(refused_port(line), host.map(|it| Denial::Host(it.parse().unwrap())));
        }
    }
}
