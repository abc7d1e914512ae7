//! Finding processes by their environment.

use std::fs;
use std::process::Command;

use rustix::process::Pid;

/// The id and command line of each process that has `variable`, which is written `NAME=value`.
pub fn with_variable(variable: &str) -> Vec<(Pid, String)> {
    if cfg!(target_os = "linux") { from_proc(variable) } else { from_ps(variable) }
}

fn from_proc(variable: &str) -> Vec<(Pid, String)> {
    let ours = |process: fs::DirEntry| {
        let environment = fs::read(process.path().join("environ")).ok()?;
        environment.split(|&byte| byte == 0).find(|it| *it == variable.as_bytes())?;
        let line = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        Some((Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?, line.replace('\0', " ")))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
}

fn from_ps(variable: &str) -> Vec<(Pid, String)> {
    // With `e`, the environment follows the command line.
    let (lines, environments) = (ps("axww"), ps("axwwe"));
    let has_it = |id: &Pid| {
        let mut all = environments.iter().filter(|(other, _)| other == id);
        all.any(|(_, words)| format!("{words} ").contains(&format!(" {variable} ")))
    };
    lines.into_iter().filter(|(id, _)| has_it(id)).collect()
}

fn ps(options: &str) -> Vec<(Pid, String)> {
    let listed = Command::new("ps").args([options, "-o", "pid=", "-o", "args="]).output().unwrap();
    assert!(listed.status.success(), "{listed:?}");
    let entry = |line: &str| {
        let (id, rest) = line.trim_start().split_once(' ')?;
        Some((Pid::from_raw(id.parse().ok()?)?, rest.trim_start().to_owned()))
    };
    String::from_utf8_lossy(&listed.stdout).lines().filter_map(entry).collect()
}
