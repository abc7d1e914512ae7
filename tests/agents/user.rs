//! A user's account in a scratch folder: a home, and an environment that leads both CLIs to a
//! scripted model.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use crate::model::Model;

pub const KEY: &str = "dummy-key";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    Claude,
    Codex,
}

impl Agent {
    pub fn name(self) -> &'static str {
        self.pick("claude", "codex")
    }

    pub fn pick<T>(self, claude: T, codex: T) -> T {
        match self {
            Self::Claude => claude,
            Self::Codex => codex,
        }
    }

    pub fn program(self) -> PathBuf {
        deepcode_worker::find_program(self.name()).expect("the CLI is not on PATH: run .ci/agents")
    }

    /// The variable in which a [`User`] keeps this CLI's key.
    pub fn key_variable(self) -> &'static str {
        self.pick("ANTHROPIC_API_KEY", "SCRIPTED_API_KEY")
    }
}

pub struct User {
    pub model: Model,
    /// Holds `home`, and has room for whatever else a test needs.
    pub root: PathBuf,
    pub home: PathBuf,
    /// The whole environment: pass it after `env_clear`.
    pub env: BTreeMap<OsString, OsString>,
    _scratch: TempDir,
}

impl User {
    /// A user for the real CLIs, which must not be able to reach anything but the model.
    pub fn offline() -> Self {
        let devices = fs::read_to_string("/proc/net/dev").unwrap_or_default();
        let names = devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
        let names: Vec<&str> = names.collect();
        assert_eq!(names, ["lo"], "the real CLIs run only with no network: run .ci/agents");
        Self::new()
    }

    /// A user for stand-in programs.
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (model, home) = (Model::start(), root.join("home"));
        let url = model.url();
        let mut user = Self { model, root, home, env: BTreeMap::new(), _scratch: scratch };
        user.set("HOME", user.home.clone());
        user.set("PATH", std::env::var_os("PATH").unwrap());
        user.set("SHELL", "/bin/bash");
        user.set("LANG", "C.UTF-8");
        user.set("ANTHROPIC_BASE_URL", &url);
        // Whatever else a CLI would fetch ends at the model too, which refuses it.
        user.set("HTTPS_PROXY", &url);
        user.set("NO_PROXY", "127.0.0.1");
        user.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        user.set(Agent::Claude.key_variable(), KEY);
        user.set(Agent::Codex.key_variable(), KEY);
        user.configure_codex("", "env_key = 'SCRIPTED_API_KEY'");
        user
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    pub fn unset(&mut self, name: &str) {
        self.env.remove(&OsString::from(name));
    }

    /// Writes Codex's `config.toml`, with more top-level lines and more for the model's provider.
    pub fn configure_codex(&self, top: &str, provider: &str) {
        let url = self.model.url();
        let config = format!(
            "model_provider = 'scripted'\nanalytics.enabled = false\nfeatures.plugins = false\n\
             features.apps = false\n{top}\n\n[model_providers.scripted]\nname = 'scripted'\n\
             base_url = '{url}/v1'\nwire_api = 'responses'\n{provider}\n"
        );
        write(&self.home.join(".codex/config.toml"), config);
    }

    /// Leads opencode to the model, where a response costs $0.0007.
    pub fn configure_opencode(&mut self) {
        let priced = json!({ "cost": { "input": 1, "output": 2 }, "limit": { "context": 500_000, "output": 1000 } });
        let provider = json!({
            "npm": "@ai-sdk/openai-compatible",
            "options": { "baseURL": self.model.url() + "/v1", "apiKey": "{env:SCRIPTED_API_KEY}" },
            "models": { "usual": priced, "other": priced },
        });
        let config = json!({
            "model": "scripted/usual",
            "enabled_providers": ["scripted"],
            "provider": { "scripted": provider },
        });
        write(&self.home.join(".config/opencode/opencode.json"), config);
        self.set("npm_config_offline", "true");
        for download in ["MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"] {
            self.set(&format!("OPENCODE_DISABLE_{download}"), "1");
        }
    }

    pub fn configure_gemini(&mut self) {
        let settings = json!({
            "model": { "name": "usual" },
            "privacy": { "usageStatisticsEnabled": false },
        });
        write(&self.home.join(".gemini/settings.json"), format!("// Mine.\n{settings}"));
        self.set("GOOGLE_GEMINI_BASE_URL", self.model.url());
        self.set("GEMINI_API_KEY", KEY);
    }
}

/// Writes a file, and the folders that lead to it.
pub fn write(path: &Path, content: impl ToString) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.to_string()).unwrap();
}

pub fn write_script(path: &Path, body: &str) {
    write(path, format!("#!/usr/bin/env bash\n{body}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Every file and folder beneath `root`, with the files' contents.
pub fn snapshot(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let content = fs::read(entry.path()).unwrap_or_default();
        all.insert(entry.path(), String::from_utf8_lossy(&content).into_owned());
        if entry.file_type().unwrap().is_dir() {
            all.extend(snapshot(&entry.path()));
        }
    }
    all
}

/// A file that sits beside the tests.
pub fn support_file(name: &str) -> String {
    format!("{}/tests/agents/{name}", env!("CARGO_MANIFEST_DIR"))
}
