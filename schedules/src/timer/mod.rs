//! Having the system's own scheduler call `deepcode schedule tick` every minute.

mod text;

use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use deepcode_orchestrator::Error as EngineError;
use deepcode_secrets::is_secret;
use deepcode_worker::find_program;
use itertools::Itertools;
use serde::Serialize;

use self::text::{Call, LABEL, MARK, UNIT};
use super::Schedules;
use crate::error::{Error, Result};

/// Variables that say where tools, their settings and their logins are. No other is written down.
const CARRIED: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_CACHE_HOME",
    "XDG_STATE_HOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GH_CONFIG_DIR",
    "GH_HOST",
    "GIT_CONFIG_GLOBAL",
    "GNUPGHOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "GOPATH",
    "JAVA_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    // Not a place, but without it every guarded job would fail on macOS.
    "DEEPCODE_UNWATCHED_GUARDS",
];
/// Variables that a job may well depend on.
const MISSED: &[&str] = &[
    "ANTHROPIC_",
    "CLAUDE_CODE_OAUTH_",
    "OPENAI_",
    "CODEX_API_",
    "GEMINI_API_",
    "DEEPSEEK_",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "SSH_AUTH_SOCK",
];
/// Vixie cron and its heirs cut a command short at 1,000 bytes.
const LONGEST_CRON_LINE: usize = 990;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Timer {
    Systemd,
    Launchd,
    Cron,
}

impl Timer {
    /// The one that this machine runs for its users.
    pub fn of_this_machine() -> Self {
        if cfg!(target_os = "macos") {
            Self::Launchd
        } else if call("systemctl", &["--user", "show", "--property=Version"], b"").is_ok() {
            Self::Systemd
        } else {
            Self::Cron
        }
    }
}

/// All that installing a timer writes.
#[derive(Debug, Serialize)]
pub struct Installation {
    pub timer: Timer,
    pub files: Vec<TimerFile>,
    /// The line in the user's crontab.
    pub crontab: Option<String>,
    /// Variables that are set now, and that jobs will not have.
    pub left_out: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct TimerFile {
    pub path: PathBuf,
    pub text: String,
}

impl Schedules {
    /// What `timer` would be given, from this process's environment. Writes nothing.
    pub fn installation(&self, timer: Timer) -> Result<Installation> {
        let call = self.call()?;
        let paths = self.files_of(timer)?;
        let (texts, crontab) = match timer {
            Timer::Systemd => (vec![call.service(), Call::timer()], None),
            Timer::Launchd => (vec![call.plist()], None),
            Timer::Cron => match text::crontab_line(&call.command()) {
                line if line.len() <= LONGEST_CRON_LINE => (Vec::new(), Some(line)),
                _ => {
                    let script = text::for_cron(&plain("the data folder", paths[0].as_ref())?);
                    let line = text::crontab_line(&format!("/bin/sh {script}"));
                    (vec![call.command() + "\n"], Some(line))
                }
            },
        };
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let mut left_out: Vec<_> = names
            .filter(|name| !call.env.iter().any(|(carried, _)| carried == name))
            .filter(|name| {
                CARRIED.contains(&&**name) || MISSED.iter().any(|it| name.starts_with(it))
            })
            .collect();
        left_out.sort_unstable();
        let files = paths.into_iter().zip(texts).map(|(path, text)| TimerFile { path, text });
        Ok(Installation { timer, files: files.collect(), crontab, left_out })
    }

    /// Installs a timer, in place of any that was installed before.
    pub fn install(&self, installation: &Installation) -> Result<()> {
        self.refuse_tasks()?;
        self.create_dir()?;
        for TimerFile { path, text } in &installation.files {
            let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
            folder.and_then(|()| fs::write(path, text)).map_err(EngineError::io("write", path))?;
        }
        match installation.timer {
            Timer::Systemd => {
                call("systemctl", &["--user", "daemon-reload"], b"")?;
                call("systemctl", &["--user", "enable", "--now", &format!("{UNIT}.timer")], b"")?;
            }
            Timer::Launchd => {
                unload_launch_agent();
                let plist = installation.files[0].path.to_string_lossy();
                call("launchctl", &["bootstrap", &login_domain(), &plist], b"")?;
            }
            Timer::Cron => drop(edit_crontab(installation.crontab.as_deref())?),
        }
        // One that stays is harmless, since each due time fires once however many ticks there are.
        for other in [Timer::Systemd, Timer::Launchd, Timer::Cron] {
            if other != installation.timer {
                self.remove_timer(other).ok();
            }
        }
        Ok(())
    }

    /// Removes every timer that is installed, and returns which those were. The jobs stay.
    pub fn uninstall(&self) -> Result<Vec<Timer>> {
        self.refuse_tasks()?;
        let mut removed = Vec::new();
        for timer in [Timer::Systemd, Timer::Launchd, Timer::Cron] {
            removed.extend(self.remove_timer(timer)?.then_some(timer));
        }
        Ok(removed)
    }

    fn remove_timer(&self, timer: Timer) -> Result<bool> {
        let mut files = self.files_of(timer)?;
        files.retain(|file| file.exists());
        let mut was_there = !files.is_empty();
        // A manager that cannot be reached is not running the timer, and will not find its files.
        match timer {
            Timer::Systemd if was_there => {
                let unit = format!("{UNIT}.timer");
                call("systemctl", &["--user", "disable", "--now", &unit], b"").ok();
            }
            Timer::Launchd if was_there => unload_launch_agent(),
            Timer::Cron if find_program("crontab").is_some() => was_there |= edit_crontab(None)?,
            _ => {}
        }
        for file in files {
            fs::remove_file(&file).map_err(EngineError::io("remove", &file))?;
        }
        if timer == Timer::Systemd && was_there {
            call("systemctl", &["--user", "daemon-reload"], b"").ok();
        }
        Ok(was_there)
    }

    fn files_of(&self, timer: Timer) -> Result<Vec<PathBuf>> {
        let config = deepcode_orchestrator::user_config();
        let config = config.as_deref().and_then(|file| file.ancestors().nth(2));
        let (config, home) = config.zip(env::home_dir()).ok_or(EngineError::NoHome)?;
        Ok(match timer {
            Timer::Systemd => ["service", "timer"]
                .map(|kind| config.join(format!("systemd/user/{UNIT}.{kind}")))
                .into(),
            Timer::Launchd => vec![home.join(format!("Library/LaunchAgents/{LABEL}.plist"))],
            Timer::Cron => vec![self.dir.join("tick.sh")],
        })
    }

    fn call(&self) -> Result<Call> {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).filter(|it| it.is_absolute() && it.is_dir()).unique();
        let path = env::join_paths(folders).unwrap_or_default();
        let mut carried = vec![("PATH", plain("PATH", &path)?)];
        for name in CARRIED {
            let Some(value) = env::var_os(name) else { continue };
            let value = plain(name, &value)?;
            // A proxy's address may have a password or a token in it.
            let has_login = name.to_uppercase().ends_with("_PROXY") && value.contains('@');
            carried.extend((!has_login && !is_secret(name, &value)).then_some((*name, value)));
        }
        // A package manager's link outlasts the versioned file that it leads to.
        let is_this = |found: &PathBuf| found.canonicalize().is_ok_and(|real| real == self.program);
        let program = find_program("deepcode").filter(is_this);
        let program: &Path = program.as_deref().unwrap_or(&self.program);
        Ok(Call {
            program: plain("the path of deepcode", program.as_ref())?,
            log: plain("the data folder", self.dir.join("tick.log").as_ref())?,
            env: carried,
        })
    }
}

fn plain(what: &str, text: &OsStr) -> Result<String> {
    let text = text.to_str().filter(|text| !text.contains(char::is_control));
    text.map(String::from).ok_or_else(|| Error::Unwritable(what.into()))
}

fn login_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn unload_launch_agent() {
    call("launchctl", &["bootout", &format!("{}/{LABEL}", login_domain())], b"").ok();
}

/// Puts `line` in place of ours, and keeps every other byte. Returns whether ours was there.
fn edit_crontab(line: Option<&str>) -> Result<bool> {
    let old = match call("crontab", &["-l"], b"") {
        Err(Error::Timer { cause, .. })
            if cause.contains("no crontab") || cause.contains("No such file") =>
        {
            Vec::new()
        }
        // After any other failure, writing would wipe out a table that we could not read.
        listed => listed?,
    };
    let (ours, others): (Vec<_>, Vec<_>) = old
        .split_inclusive(|&byte| byte == b'\n')
        .partition(|line| line.trim_ascii_end().ends_with(MARK.as_bytes()));
    let mut new = others.concat();
    if let Some(line) = line {
        new.extend(new.last().is_some_and(|&byte| byte != b'\n').then_some(b'\n'));
        new.extend(line.bytes().chain(*b"\n"));
    }
    if new != old {
        call("crontab", &["-"], &new)?;
    }
    Ok(!ours.is_empty())
}

fn call(program: &str, args: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    let run = || {
        let mut command = Command::new(program);
        command.args(args).env("LC_ALL", "C");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        // If it stops reading, its exit status says why.
        child.stdin.take().map(|mut stdin| stdin.write_all(input));
        child.wait_with_output()
    };
    let cause = match run() {
        Ok(output) if output.status.success() => return Ok(output.stdout),
        Ok(output) if output.stderr.is_empty() => output.status.to_string(),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().into(),
        Err(error) if error.kind() == ErrorKind::NotFound => "it is not installed".into(),
        Err(error) => error.to_string(),
    };
    Err(Error::Timer { command: format!("{program} {}", args.join(" ")), cause })
}
