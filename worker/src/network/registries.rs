//! Learning which package registries the user works with. No host is listed here, so mirrors and
//! private registries work as the public ones do.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use deepcode_types::{Host, NetworkMode};
use parking_lot::Mutex;
use regex::Regex;
use tokio::sync::OnceCell;

use super::{Client, Network, Reach, covers};
use crate::environment::Environment;
use crate::sandbox::toolchains::REGISTRY_SETTINGS;
use crate::{BoxFuture, ExecEnv, Program, SandboxMode, Stop, supervisor};

const LOCK_FILES: &str = "Cargo.lock package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml \
    bun.lock .npmrc .yarnrc.yml uv.lock poetry.lock Pipfile.lock pdm.lock pylock.toml \
    requirements.txt Gemfile.lock pubspec.lock gradle-wrapper.properties maven-wrapper.properties";

const SYSTEM_SETTINGS: [&str; 4] = ["/etc/pip.conf", "/etc/npmrc", "/etc/uv/uv.toml", "/etc/gemrc"];

/// Each tool, and a command with which it fetches a small package past its cache. Only the tool
/// knows its built-in registry, and only that registry knows where its files are served from.
const PROBES: [(&str, &str); 10] = [
    (
        "cargo",
        "mkdir c; cp ${CARGO_HOME:-~/.cargo}/config* c; CARGO_HOME=$PWD/c CARGO_NET_RETRY=0 cargo info itoa",
    ),
    ("npm", "npm pack --cache c --fetch-retries 0 ms"),
    (
        "pnpm",
        "echo {} >package.json; pnpm add --ignore-scripts --store-dir s --cache-dir c --fetch-retries 0 ms",
    ),
    ("yarn", "echo {} >package.json; : >yarn.lock; YARN_CACHE_FOLDER=c yarn add ms"),
    ("bun", "echo {} >package.json; BUN_INSTALL_CACHE_DIR=c bun add --ignore-scripts ms"),
    (
        "pip",
        "f='download --no-cache-dir --no-deps --only-binary :all: --retries 0 six'
             python3 -m pip $f || { python3 -m venv v && v/bin/pip $f; }",
    ),
    ("uv", "uv pip install --no-cache --no-build --target t six"),
    (
        "go",
        "GOPATH=$PWD/g GOMODCACHE= GOFLAGS=-modcacherw go mod download golang.org/x/sync@v0.1.0",
    ),
    ("gem", "gem fetch rake"),
    ("mvn", "mvn -q -Dmaven.repo.local=r org.example:none:1:none"),
];

/// Programs that use another one's registries.
const ALIASES: [(&str, &str); 8] = [
    ("npx", "npm"),
    ("corepack", "npm"),
    ("uvx", "uv"),
    ("pipx", "pip"),
    ("poetry", "pip"),
    ("bundle", "gem"),
    ("org.codehaus.plexus.classworlds.launcher.Launcher", "mvn"),
    ("gradle", "mvn"),
];

/// Whether a project's file of this name says where its packages come from.
pub fn is_lock_file(name: &str) -> bool {
    LOCK_FILES.split_whitespace().any(|known| known == name)
}

#[derive(Default)]
pub struct Registries {
    /// From the user's settings and caches, and from the project's lock files.
    named: OnceCell<(Vec<Host>, Vec<Host>)>,
    probes: Mutex<HashMap<&'static str, Arc<OnceCell<Vec<Host>>>>>,
}

impl Registries {
    pub async fn reach(&self, host: &Host, env: &ExecEnv) -> Option<Reach> {
        let read = async || {
            let variables = env.inherited.iter().cloned().collect();
            let users = crate::spawn_blocking(move || of_user(&variables)).await;
            let locked =
                |texts: Vec<String>| texts.iter().flat_map(|it| of_lock_file(it)).collect();
            (
                users.unwrap_or_default(),
                env.network.consult(move |it| locked(it.lock_files())).await,
            )
        };
        let (users, projects) = self.named.get_or_init(read).await;
        let is_probed =
            self.probes.lock().values().any(|it| it.get().is_some_and(|it| covers(it, host)));
        if is_probed || covers(users, host) {
            Some(Reach::Any)
        } else {
            covers(projects, host).then_some(Reach::Public)
        }
    }

    /// Probes the package tools that `client` is running, each once.
    pub async fn ask_running_tools(&self, client: &Client) {
        let Some(pid) = client.supervisor else { return };
        let lines = crate::spawn_blocking(move || supervisor::commands_beneath(pid)).await;
        let tools: BTreeSet<_> =
            lines.unwrap_or_default().iter().flat_map(|line| tools_in(line)).collect();
        for (tool, script) in PROBES.into_iter().filter(|(tool, _)| tools.contains(tool)) {
            let cell = Arc::clone(self.probes.lock().entry(tool).or_default());
            for host in cell.get_or_init(|| probe(&client.env, script)).await.clone() {
                client.network().consult(move |it| it.remember(&host)).await;
            }
        }
    }
}

fn tools_in(command: &str) -> Vec<&'static str> {
    let names = PROBES.iter().map(|(tool, _)| (*tool, *tool)).chain(ALIASES);
    // A shell's command names programs that it may never run.
    let words = command.split(' ').take_while(|word| *word != "-c");
    let words: Vec<_> = words.filter_map(|word| word.rsplit('/').next()).collect();
    let is_it = |word: &&str, name| {
        word.strip_prefix(name).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
    };
    names
        .filter(|(name, _)| words.iter().any(|word| is_it(word, *name)))
        .map(|(_, tool)| tool)
        .collect()
}

/// The hosts that `script` reaches with the user's own settings, away from anything a task wrote.
fn probe<'a>(env: &'a ExecEnv, script: &'a str) -> BoxFuture<'a, Vec<Host>> {
    Box::pin(async move {
        let Ok(Ok(folder)) = crate::spawn_blocking(tempfile::tempdir).await else {
            return Vec::new();
        };
        let network = Network::new(NetworkMode::default(), None).learning_up_to(Some(Reach::Any));
        let env = ExecEnv {
            mode: SandboxMode::WorkspaceWrite,
            inherited: env.inherited.clone(),
            foreign: env.foreign.clone(),
            readable: env.readable.clone(),
            pass_env: env.pass_env.clone(),
            network: network.clone(),
            ..ExecEnv::new(&env.supervisor, &env.scope, folder.path(), folder.path())
        };
        let (stop, mut ignore) = (Stop::new(), |_: &str| {});
        let _ = stop
            .after(Duration::from_secs(30), env.run(Program::shell(script), &stop, &mut ignore))
            .await;
        crate::spawn_blocking(move || drop(folder)).await.ok();
        network.learning.iter().flat_map(|learning| learning.found.lock().clone()).collect()
    })
}

fn hosts_in(text: &str) -> impl Iterator<Item = Host> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)https?\\?://[!#-&*+\--;=?-~]+"#).expect("a valid pattern")
    });
    URL.find_iter(text).filter_map(|url| Host::of_url(&url.as_str().replace('\\', "")))
}

fn of_user(env: &Environment) -> Vec<Host> {
    let mut hosts = BTreeSet::new();
    for (name, value) in &env.0 {
        let name = name.to_string_lossy().to_uppercase();
        let tools = [
            "NPM_",
            "PNPM_",
            "YARN_",
            "BUN_",
            "COREPACK_",
            "PIP_",
            "UV_",
            "POETRY_",
            "CARGO_",
            "RUSTUP_",
        ];
        let words = ["INDEX", "REGISTRY", "FIND_LINKS", "MIRROR", "DIST_SERVER"];
        if name == "GOPROXY"
            || tools.iter().any(|it| name.starts_with(it))
                && words.iter().any(|it| name.contains(it))
        {
            hosts.extend(hosts_in(&value.to_string_lossy().replace('|', " ")));
        }
    }
    let files = REGISTRY_SETTINGS
        .iter()
        .filter_map(|it| env.expand(it))
        .chain(SYSTEM_SETTINGS.map(Into::into));
    for text in files.map(|file| text_of(&file)) {
        let text: String =
            text.split("<!--").map(|it| it.rsplit("-->").next().unwrap_or(it)).collect();
        // A proxy would lead anywhere. The rest are comments, schemas and an author's home page.
        let is_other = |line: &str| {
            let key =
                line.split("://").next().unwrap_or_default().to_lowercase().replace("goproxy", "");
            key.trim_start().starts_with(['#', ';', '|'])
                || ["proxy", "xmlns", "schema", "author"].iter().any(|it| key.contains(it))
        };
        // Maven's own settings block plain HTTP with a mirror at this address.
        hosts.extend(
            text.lines()
                .filter(|line| !is_other(line) && !line.contains("//0.0.0.0"))
                .flat_map(hosts_in),
        );
    }
    // Cargo names each registry's folder after its host, and notes there where downloads come from.
    let indexes = env.expand("$CARGO_HOME/registry/index").and_then(|it| fs::read_dir(it).ok());
    for index in
        indexes.into_iter().flatten().flatten().filter(|it| it.path().join("config.json").exists())
    {
        let name = index.file_name().to_string_lossy().into_owned();
        hosts.extend(
            name.rsplit_once('-').and_then(|(host, _)| Host::of_url(&format!("https://{host}"))),
        );
        let config: serde_json::Value =
            serde_json::from_str(&text_of(&index.path().join("config.json"))).unwrap_or_default();
        hosts.extend(config["dl"].as_str().and_then(Host::of_url));
    }
    hosts.into_iter().collect()
}

fn text_of(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// Lock files also have links to sponsors, and to notices of deprecation.
fn of_lock_file(text: &str) -> BTreeSet<Host> {
    let keys = [
        "resolved",
        "tarball",
        "registry",
        "source",
        "url =",
        "remote:",
        "index-url",
        "distributionurl",
        "git+",
    ];
    let is_source = |line: &&str| {
        let lower = line.to_lowercase();
        // Cargo calls its main registry by a git repository that it no longer fetches.
        let is_idle = lower.contains("\"registry+")
            || lower.contains("deprecated")
            || lower.trim_start().starts_with('#');
        keys.iter().any(|key| lower.split("://").next().is_some_and(|it| it.contains(key)))
            && !is_idle
    };
    text.lines().filter(|line| line.contains("://")).filter(is_source).flat_map(hosts_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_file_names_its_sources_and_not_its_links() {
        let text = r#""resolved": "https://a.example/ms/-/ms-2.1.3.tgz",
            "url": "https://sponsors.example/me"
            "deprecated": "see the source at https://blog.example/why",
            source = "registry+https://git.example/index"
            source = "sparse+https://b.example:8443/index/"
            sdist = { url = "https://c.example/six.tar.gz", size = 1 }
            distributionUrl=https\://d.example/gradle.zip"#;
        let hosts: Vec<String> = of_lock_file(text).into_iter().map(Into::into).collect();
        assert_eq!(hosts, ["a.example:443", "b.example:8443", "c.example:443", "d.example:443"]);
    }

    #[test]
    fn a_tool_is_known_by_its_command_line() {
        assert_eq!(tools_in("/v/bin/python3 /v/bin/pip3.11 install six"), ["pip"]);
        assert_eq!(tools_in("node /n/pnpm.cjs add ms"), ["pnpm"]);
        assert!(tools_in("sh -c -- curl a.example; npm test").is_empty());
        assert!(tools_in("gopls serve").is_empty());
    }
}
