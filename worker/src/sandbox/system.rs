//! The parts of the machine, outside the home folder, that every program is shown.

/// Programs, libraries and their settings. Data such as `/srv`, `/mnt` and most of `/var` is not here.
#[cfg(target_os = "linux")]
pub const FOLDERS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/sys",
    "/nix",
    "/gnu",
    "/snap",
    "/home/linuxbrew/.linuxbrew",
    "/run/current-system",
    "/run/opengl-driver",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/texmf",
    // It is often a link into `/run`.
    "/etc/resolv.conf",
];
#[cfg(not(target_os = "linux"))]
pub const FOLDERS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/etc",
    "/opt",
    "/nix",
    "/System",
    "/Library",
    "/Applications",
    "/var/db",
    "/var/select",
    "/var/run/resolv.conf",
];

/// Where a company's machines look up users, who are not in `/etc/passwd` there.
pub const SOCKETS: [&str; 3] =
    ["/var/lib/sss/pipes/nss", "/run/nslcd/socket", "/run/systemd/userdb/io.systemd.Multiplexer"];

/// The machine's own secrets, which file modes do not keep from root.
pub const FOR_ROOT_ONLY: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
];

pub const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// The names of the Unix sockets in this network namespace. An abstract one starts with `@`.
pub fn bound_sockets() -> std::collections::BTreeSet<String> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let name = |line: &str| {
        Some(line[line.find(" /").into_iter().chain(line.find(" @")).min()? + 1..].to_owned())
    };
    String::from_utf8_lossy(&table).lines().filter_map(name).collect()
}
