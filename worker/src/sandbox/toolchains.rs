//! What a program is shown of the user's own files: toolchains, their settings and their caches.
//!
//! Paths are written as [`Environment::expand`](crate::environment::Environment::expand) reads them.

use std::fs;
use std::path::{Path, PathBuf};

/// Installed programs and libraries.
pub const INSTALLED: &[&str] = &[
    "$CARGO_HOME/bin",
    "$RUSTUP_HOME|~/.rustup",
    "$GOPATH/bin",
    "~/sdk",
    "~/.local/lib",
    "$PYENV_ROOT|~/.pyenv",
    "$UV_PYTHON_INSTALL_DIR|$XDG_DATA_HOME/uv/python",
    "$UV_TOOL_DIR|$XDG_DATA_HOME/uv/tools",
    "$PIPX_HOME|$XDG_DATA_HOME/pipx",
    "~/.local/pipx",
    "$PLATFORM_DATA/pypoetry",
    "$NVM_DIR|~/.nvm",
    "$VOLTA_HOME|~/.volta",
    "$FNM_DIR|$XDG_DATA_HOME/fnm",
    "~/.nodenv",
    "$BUN_INSTALL/bin|~/.bun/bin",
    "$ASDF_DATA_DIR|~/.asdf",
    "$MISE_DATA_DIR|$XDG_DATA_HOME/mise",
    "$RBENV_ROOT|~/.rbenv",
    "~/.rvm",
    "~/.gem/ruby",
    "$XDG_DATA_HOME/gem/ruby",
    "$SDKMAN_DIR|~/.sdkman",
    "~/.jdks",
    "~/.jenv",
    "~/.ghcup",
    "~/.opam",
    "~/.elan",
    "~/.mix",
    "~/.julia/juliaup",
    "~/.nix-profile",
    "$PLAYWRIGHT_BROWSERS_PATH|$PLATFORM_CACHE/ms-playwright",
    "$CYPRESS_CACHE_FOLDER|$PLATFORM_CACHE/Cypress",
    "$PUPPETEER_CACHE_DIR|~/.cache/puppeteer",
    "$XDG_DATA_HOME/fonts",
];

/// Variables that name a toolchain, libraries or certificates: one path, or several.
pub const VARIABLES: &str = "JAVA_HOME GOROOT DOTNET_ROOT ANDROID_HOME ANDROID_SDK_ROOT M2_HOME \
    MAVEN_HOME GRADLE_HOME CONDA_PREFIX CUDA_HOME VCPKG_ROOT GEM_HOME GEM_PATH LD_LIBRARY_PATH \
    LIBRARY_PATH CPATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH PYTHONPATH NODE_PATH CLASSPATH PERL5LIB \
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT \
    GIT_SSL_CAINFO CARGO_HTTP_CAINFO AWS_CA_BUNDLE CODEX_CA_CERTIFICATE GIT_EXEC_PATH \
    GIT_CONFIG_SYSTEM CHROME_BIN PUPPETEER_EXECUTABLE_PATH";

/// The settings that name package registries. A program gets copies, without the logins in them.
pub const REGISTRY_SETTINGS: &[&str] = &[
    "$CARGO_HOME/config.toml",
    "$CARGO_HOME/config",
    "$NPM_CONFIG_USERCONFIG|$npm_config_userconfig|~/.npmrc",
    "~/.yarnrc",
    "~/.yarnrc.yml",
    "~/.bunfig.toml",
    "$XDG_CONFIG_HOME/pnpm/rc",
    "$XDG_CONFIG_HOME/pnpm/config.yaml",
    "$PIP_CONFIG_FILE|$XDG_CONFIG_HOME/pip/pip.conf",
    "~/.pip/pip.conf",
    "$UV_CONFIG_FILE|$XDG_CONFIG_HOME/uv/uv.toml",
    "$XDG_CONFIG_HOME/pypoetry/config.toml",
    "~/.condarc",
    "$XDG_CONFIG_HOME/go/env",
    "~/.m2/settings.xml",
    "$GRADLE_USER_HOME/init.gradle",
    "~/.gemrc",
];

/// Other settings, which are copied likewise.
pub const SETTINGS: &[&str] = &[
    "$GIT_CONFIG_GLOBAL|~/.gitconfig",
    "$XDG_CONFIG_HOME/git/config",
    "$XDG_CONFIG_HOME/git/ignore",
    "$XDG_CONFIG_HOME/git/attributes",
    "$GRADLE_USER_HOME/gradle.properties",
    "~/.m2/toolchains.xml",
    "~/.tool-versions",
    "$XDG_CONFIG_HOME/mise/config.toml",
    "$XDG_CONFIG_HOME/ccache/ccache.conf",
    "~/.bazelrc",
];

/// They are named one by one, since `~/.cache` as a whole holds browsers' data and tokens.
pub const CACHES: &[&str] = &[
    "$CARGO_HOME/registry",
    "$CARGO_HOME/git",
    "$npm_config_cache/_cacache|$NPM_CONFIG_CACHE/_cacache|~/.npm/_cacache",
    "$npm_config_cache/_npx|$NPM_CONFIG_CACHE/_npx|~/.npm/_npx",
    "$PLATFORM_CACHE/node-gyp",
    "$PLATFORM_CACHE/pnpm",
    PNPM_STORE,
    "$COREPACK_HOME|$XDG_CACHE_HOME/node/corepack",
    "$XDG_CACHE_HOME/prisma",
    "$PLATFORM_CACHE/electron",
    "$YARN_CACHE_FOLDER|$PLATFORM_CACHE/yarn",
    "$YARN_GLOBAL_FOLDER|~/.yarn/berry",
    "$BUN_INSTALL_CACHE_DIR|~/.bun/install/cache",
    "$DENO_DIR|$PLATFORM_CACHE/deno",
    "$PIP_CACHE_DIR|$PLATFORM_CACHE/pip",
    "$UV_CACHE_DIR|$XDG_CACHE_HOME/uv",
    "$POETRY_CACHE_DIR|$PLATFORM_CACHE/pypoetry",
    "$PRE_COMMIT_HOME|$XDG_CACHE_HOME/pre-commit",
    "$GOCACHE|$PLATFORM_CACHE/go-build",
    "$GOMODCACHE|$GOPATH/pkg/mod",
    "$GOPATH/pkg/sumdb",
    "$CCACHE_DIR|$PLATFORM_CACHE/ccache",
    "$SCCACHE_DIR|$PLATFORM_CACHE/sccache",
    "~/.m2/repository",
    "~/.m2/wrapper",
    "$GRADLE_USER_HOME/caches",
    "$GRADLE_USER_HOME/wrapper",
    "$GRADLE_USER_HOME/jdks",
    "$ZIG_GLOBAL_CACHE_DIR|$XDG_CACHE_HOME/zig",
    "$COMPOSER_CACHE_DIR|$PLATFORM_CACHE/composer",
    "$NUGET_PACKAGES|~/.nuget/packages",
    "$PLATFORM_CACHE/coursier",
    "~/.ivy2/cache",
    "~/.hex/packages",
    "$PUB_CACHE/hosted|~/.pub-cache/hosted",
    "$HF_HUB_CACHE|$XDG_CACHE_HOME/huggingface/hub",
];

pub const PNPM_STORE: &str =
    "$pnpm_config_store_dir|$npm_config_store_dir|$PLATFORM_DATA/pnpm/store";

/// What belongs to the programs in the folders on `PATH`, beyond those folders themselves.
/// `is_shown` spares looking into what needs nothing more.
pub fn behind_search_path(folders: &[PathBuf], is_shown: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for folder in folders {
        // The system's package manager links only to its own files, and has thousands of them.
        if ["/bin", "/sbin", "/usr/bin", "/usr/sbin"].iter().any(|it| folder == Path::new(it)) {
            continue;
        }
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let target = is_link.then(|| fs::read_link(entry.path()).ok()).flatten();
            let leads_away = |target: &PathBuf| target.iter().nth(1).is_some() && !is_shown(target);
            if target.filter(leads_away).is_some() {
                found.extend(installation(&entry.path()));
            }
        }
        found.extend(beside(folder));
    }
    found
}

/// `program`, and the files that it was installed with.
pub fn installation(program: &Path) -> Vec<PathBuf> {
    let Ok(real) = program.canonicalize() else { return Vec::new() };
    let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let rest = match (packages, real.parent()) {
        (Some(packages), _) => vec![packages.into()],
        (None, Some(folder)) => beside(folder),
        (None, None) => Vec::new(),
    };
    rest.into_iter().chain([program.into()]).collect()
}

/// What programs in `folder` expect to find beside it.
fn beside(folder: &Path) -> Vec<PathBuf> {
    let Some(prefix) = folder.parent() else { return Vec::new() };
    let has = |name: &str| prefix.join(name).exists();
    match folder.file_name().and_then(|name| name.to_str()) {
        Some(".bin") if prefix.ends_with("node_modules") => vec![prefix.into()],
        // A version manager, such as pyenv, in an unusual place.
        Some("shims") if has("versions") || has("installs") => vec![prefix.into()],
        Some("bin" | "sbin" | "condabin") if !prefix.ends_with(".local") => {
            // A project, a home folder or a GOPATH has more in it than a toolchain.
            let is_mixed = has(".git") || has(".config");
            let is_whole = !is_mixed
                && ["pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules"].into_iter().any(has);
            let usual = ["lib", "lib64", "libexec", "include", "share", "conf", "boot"];
            let parts = usual
                .into_iter()
                .take(if is_mixed { 3 } else { usual.len() })
                .filter(|name| has(name));
            let mut found = if is_whole {
                vec![prefix.into()]
            } else {
                parts.map(|name| prefix.join(name)).collect()
            };
            found.push(folder.into());
            found
        }
        _ => Vec::new(),
    }
}
