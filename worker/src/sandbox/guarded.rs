//! What stays hidden even beneath a folder that is shown, and read-only even beneath a writable one.

use std::fs;
use std::path::{Path, PathBuf};

use deepcode_secrets::is_secret_name;

use crate::ExecEnv;
use crate::environment::Environment;
use crate::paths::resolve_parent;

/// Written as [`Environment::expand`] reads them.
pub const CREDENTIALS: &[&str] = &[
    "~/.ssh",
    "~/.gnupg",
    "~/.password-store",
    "~/.aws",
    "~/.azure",
    "~/.boto",
    "~/.s3cfg",
    "~/.gsutil",
    "~/.oci",
    "~/.aliyun",
    "~/.kube",
    "~/.docker/config.json",
    "~/.dockercfg",
    "~/.git-credentials",
    "~/.netrc",
    "~/.authinfo",
    "~/.pgpass",
    "~/.pypirc",
    "~/.gem/credentials",
    "~/.vault-token",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.pulumi/credentials.json",
    "~/.fly/config.yml",
    "~/.cloudflared",
    "~/.databrickscfg",
    "~/.config/gcloud",
    "$XDG_CONFIG_HOME/gcloud",
    "$XDG_CONFIG_HOME/gh/hosts.yml",
    "$XDG_CONFIG_HOME/hub",
    "$XDG_CONFIG_HOME/glab-cli",
    "$XDG_CONFIG_HOME/git/credentials",
    "$XDG_CONFIG_HOME/containers/auth.json",
    "$XDG_CONFIG_HOME/doctl",
    "$XDG_CONFIG_HOME/hcloud",
    "$XDG_CONFIG_HOME/rclone",
    "$XDG_CONFIG_HOME/sops/age",
    "$XDG_CONFIG_HOME/op",
    "~/Library/Keychains",
    "$XDG_DATA_HOME/keyrings",
    "$XDG_RUNTIME_DIR/containers/auth.json",
    "$CARGO_HOME/credentials.toml",
    "$CARGO_HOME/credentials",
    "$GNUPGHOME",
    "$PASSWORD_STORE_DIR",
    "$AWS_SHARED_CREDENTIALS_FILE",
    "$AWS_CONFIG_FILE",
    "$AWS_WEB_IDENTITY_TOKEN_FILE",
    "$AZURE_CONFIG_DIR",
    "$CLOUDSDK_CONFIG",
    "$GOOGLE_APPLICATION_CREDENTIALS",
    "$DOCKER_CONFIG/config.json",
    "$REGISTRY_AUTH_FILE",
    "$GH_CONFIG_DIR/hosts.yml",
    "$SOPS_AGE_KEY_FILE",
    "$PGPASSFILE",
    "$NETRC",
];

pub const PROGRAMS_AND_SETTINGS: &[&str] = &[
    "~/bin",
    "~/.local/bin",
    "~/.bun/bin",
    "~/.deno/bin",
    "~/.yarn/bin",
    "$CARGO_HOME/bin",
    "$GOPATH/bin",
    "$GOBIN",
    "$CARGO_HOME/config.toml",
    "$CARGO_HOME/config",
    "$CARGO_HOME/env",
    "$GRADLE_USER_HOME/init.d",
    "$GRADLE_USER_HOME/gradle.properties",
    "~/.m2/settings.xml",
    "~/.npmrc",
    "~/.gitconfig",
    "$XDG_CONFIG_HOME/git",
    "~/.profile",
    "~/.bashrc",
    "~/.bash_profile",
    "~/.bash_login",
    "~/.zprofile",
    "~/.zshrc",
    "~/.zshenv",
    "$CLAUDE_CONFIG_DIR|~/.claude",
    "~/.claude.json",
    "$CODEX_HOME|~/.codex",
    "~/.gemini",
    "$XDG_CONFIG_HOME/opencode",
    "$XDG_CONFIG_HOME/fish",
];

/// The credentials that exist, resolved, but for those that the user has `listed`.
pub fn credentials(exec_env: &ExecEnv, listed: &[PathBuf]) -> Vec<PathBuf> {
    // The filter has withheld some of the variables that say where credentials are.
    let user: Environment = exec_env.inherited.iter().chain(&exec_env.env).cloned().collect();
    let named = CREDENTIALS.iter().filter_map(|pattern| user.expand(pattern));
    let mut found: Vec<_> = named.chain(user.search_path("KUBECONFIG")).filter_map(real).collect();
    found.retain(|path| !listed.contains(path));
    for index in 0..found.len() {
        let folder = found[index].clone();
        link_targets(&folder, 2, &mut found);
    }
    let home = user.expand("~").and_then(real).unwrap_or_default();
    found.retain(|path| {
        // `KUBECONFIG=/dev/null` names no secret. Nor does a link into the Nix store, which all
        // can read and which is too large to grant entry by entry.
        let public = path.starts_with("/nix/store") || !(path.is_file() || path.is_dir());
        !public && !home.starts_with(path) && !listed.contains(path)
    });
    found.sort_unstable();
    found.dedup();
    found
}

/// Where credentials would be that do not exist yet.
pub fn missing_credentials(exec_env: &ExecEnv) -> Vec<PathBuf> {
    let user: Environment = exec_env.inherited.iter().chain(&exec_env.env).cloned().collect();
    let named = CREDENTIALS.iter().filter_map(|pattern| user.expand(pattern));
    named.filter(|path| !path.exists()).map(|path| resolve_parent(&path)).collect()
}

/// The files that hold secrets by their names, down to `depth` folders beneath `root`.
pub fn secret_files(root: &Path, depth: usize) -> Vec<PathBuf> {
    const GENERATED: [&str; 6] = [".git", "node_modules", "target", ".venv", "venv", "__pycache__"];
    let (mut found, mut folders) = (Vec::new(), vec![(root.to_owned(), depth)]);
    while let Some((folder, depth)) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            match entry.file_type() {
                Ok(kind) if kind.is_dir() && depth > 1 && !GENERATED.contains(&&*name) => {
                    folders.push((entry.path(), depth - 1));
                }
                Ok(kind) if kind.is_file() && (is_secret_name(&name) || name == ".envrc") => {
                    found.push(entry.path());
                }
                _ => {}
            }
        }
    }
    found
}

/// Dotfile managers often link the files in `~/.ssh`, not the folder.
pub fn link_targets(folder: &Path, depth: u8, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_symlink() => found.extend(real(entry.path())),
            Ok(kind) if kind.is_dir() && depth > 1 => link_targets(&entry.path(), depth - 1, found),
            _ => {}
        }
    }
}

/// What the user later runs, or is obeyed, outside the sandbox.
pub fn programs_and_settings(exec_env: &ExecEnv, env: &Environment) -> Vec<PathBuf> {
    let named = PROGRAMS_AND_SETTINGS.iter().filter_map(|pattern| env.expand(pattern));
    let mut found = Vec::new();
    for path in named.chain(env.search_path("PATH")).chain([exec_env.supervisor.clone()]) {
        if path.is_symlink() {
            found.push(resolve_parent(&path));
        }
        found.extend(real(path));
    }
    found
}

fn real(path: PathBuf) -> Option<PathBuf> {
    // Most do not exist, and one call says so.
    path.exists().then(|| path.canonicalize().ok())?
}
