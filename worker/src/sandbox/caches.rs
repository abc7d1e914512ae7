//! The package caches that builds write to.
//!
//! They are named one by one. `~/.cache` as a whole holds scripts that shells source, and the
//! tools' own homes hold their programs and settings.

use std::cell::LazyCell;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::ExecEnv;
use crate::environment::Environment;
use crate::paths::{find_on, resolve};

/// Paths are written as [`Environment::expand`] reads them.
struct Toolchain {
    /// The toolchain is in use if one of these is on `PATH`…
    programs: &'static [&'static str],
    /// …or one of these is in the working directory.
    markers: &'static [&'static str],
    /// Created when the toolchain is in use, as only what exists can be granted.
    folders: &'static [&'static str],
    files: &'static [&'static str],
    /// Granted when they exist.
    optional: &'static [&'static str],
}

const NONE: Toolchain =
    Toolchain { programs: &[], markers: &[], folders: &[], files: &[], optional: &[] };
const GRADLE: &[&str] = &["gradlew", "build.gradle", "build.gradle.kts", "settings.gradle.kts"];
const MAVEN: &[&str] = &["pom.xml"];

const TOOLCHAINS: &[Toolchain] = &[
    Toolchain {
        programs: &["cargo"],
        markers: &["Cargo.toml"],
        folders: &["$CARGO_HOME/registry", "$CARGO_HOME/git"],
        files: &[
            "$CARGO_HOME/.package-cache",
            "$CARGO_HOME/.package-cache-mutate",
            "$CARGO_HOME/.global-cache",
        ],
        optional: &["$CARGO_HOME/advisory-db", "$CARGO_HOME/advisory-dbs"],
    },
    Toolchain {
        programs: &["node", "pnpm"],
        markers: &["package.json"],
        folders: &[
            "$npm_config_cache|$NPM_CONFIG_CACHE|~/.npm",
            "$PLATFORM_CACHE/node-gyp",
            "$PLATFORM_CACHE/pnpm",
            "$pnpm_config_store_dir|$npm_config_store_dir",
            "$COREPACK_HOME|$XDG_CACHE_HOME/node/corepack",
        ],
        optional: &[
            "$PLAYWRIGHT_BROWSERS_PATH|$PLATFORM_CACHE/ms-playwright",
            "$CYPRESS_CACHE_FOLDER|$PLATFORM_CACHE/Cypress",
            "$PUPPETEER_CACHE_DIR|~/.cache/puppeteer",
            "$XDG_STATE_HOME/pnpm",
            "$XDG_CACHE_HOME/prisma",
            "$PLATFORM_CACHE/electron",
        ],
        ..NONE
    },
    Toolchain {
        programs: &["yarn"],
        markers: &["yarn.lock"],
        folders: &[
            "$YARN_CACHE_FOLDER|$PLATFORM_CACHE/yarn",
            "$YARN_GLOBAL_FOLDER|~/.yarn/berry",
            "$XDG_DATA_HOME/yarn/berry",
        ],
        ..NONE
    },
    Toolchain {
        programs: &["bun"],
        markers: &["bun.lock", "bun.lockb"],
        folders: &["$BUN_INSTALL_CACHE_DIR|$BUN_INSTALL/install/cache|~/.bun/install/cache"],
        optional: &["$XDG_CACHE_HOME/.bun"],
        ..NONE
    },
    Toolchain {
        programs: &["deno"],
        markers: &["deno.json"],
        folders: &["$DENO_DIR|$PLATFORM_CACHE/deno"],
        ..NONE
    },
    Toolchain {
        programs: &["python3", "uv"],
        markers: &["pyproject.toml", "requirements.txt"],
        folders: &["$PIP_CACHE_DIR|$PLATFORM_CACHE/pip", "$UV_CACHE_DIR|$XDG_CACHE_HOME/uv"],
        optional: &["$PLATFORM_CACHE/pipenv", "$PLATFORM_CACHE/pdm", "$PLATFORM_CACHE/black"],
        ..NONE
    },
    Toolchain {
        programs: &["poetry"],
        markers: &["poetry.lock"],
        folders: &["$POETRY_CACHE_DIR|$PLATFORM_CACHE/pypoetry"],
        ..NONE
    },
    Toolchain {
        programs: &["pre-commit"],
        markers: &[".pre-commit-config.yaml"],
        folders: &["$PRE_COMMIT_HOME|$XDG_CACHE_HOME/pre-commit"],
        ..NONE
    },
    Toolchain {
        programs: &["virtualenv", "poetry", "pre-commit", "tox"],
        markers: &["poetry.lock", ".pre-commit-config.yaml", "tox.ini"],
        folders: &["$PLATFORM_CACHE/virtualenv"],
        optional: &["$PLATFORM_DATA/virtualenv"],
        ..NONE
    },
    Toolchain {
        programs: &["go"],
        markers: &["go.mod"],
        folders: &[
            "$GOCACHE|$PLATFORM_CACHE/go-build",
            "$GOMODCACHE|$GOPATH/pkg/mod",
            "$GOPATH/pkg/sumdb",
            "$GOLANGCI_LINT_CACHE|$PLATFORM_CACHE/golangci-lint",
        ],
        optional: &["$PLATFORM_CACHE/staticcheck"],
        ..NONE
    },
    Toolchain {
        programs: &["ccache"],
        folders: &["$CCACHE_DIR|$PLATFORM_CACHE/ccache"],
        optional: &["~/.ccache", "$XDG_RUNTIME_DIR/ccache-tmp"],
        ..NONE
    },
    Toolchain {
        programs: &["sccache"],
        folders: &["$SCCACHE_DIR|$PLATFORM_CACHE/sccache"],
        optional: &["~/Library/Caches/Mozilla.sccache"],
        ..NONE
    },
    Toolchain {
        programs: &["mvn"],
        markers: MAVEN,
        folders: &["~/.m2/repository", "$MAVEN_USER_HOME/wrapper|~/.m2/wrapper"],
        ..NONE
    },
    Toolchain {
        programs: &["gradle"],
        markers: GRADLE,
        folders: &[
            "$GRADLE_USER_HOME/caches",
            "$GRADLE_USER_HOME/wrapper",
            "$GRADLE_USER_HOME/daemon",
            "$GRADLE_USER_HOME/native",
            "$GRADLE_USER_HOME/notifications",
            "$GRADLE_USER_HOME/workers",
            "$GRADLE_USER_HOME/jdks",
            "$GRADLE_USER_HOME/.tmp",
        ],
        ..NONE
    },
    Toolchain {
        programs: &["zig"],
        folders: &["$ZIG_GLOBAL_CACHE_DIR|$XDG_CACHE_HOME/zig"],
        ..NONE
    },
    Toolchain {
        optional: &[
            "$COMPOSER_CACHE_DIR|$PLATFORM_CACHE/composer",
            "$NUGET_PACKAGES|~/.nuget/packages",
            "$PLATFORM_CACHE/coursier",
            "~/.ivy2/cache",
        ],
        ..NONE
    },
];

/// The caches that exist or had to be created, resolved.
///
/// `steady` judges a path as it is named, and `allowed` as it resolves.
pub fn provide(
    dir: &Path,
    env: &Environment,
    steady: &dyn Fn(&Path) -> bool,
    allowed: &dyn Fn(&PathBuf) -> bool,
) -> Vec<PathBuf> {
    let search = env.get("PATH").unwrap_or_default();
    let mut caches = Vec::new();
    for tools in TOOLCHAINS {
        let in_use = LazyCell::new(|| {
            has_any(dir, tools.markers)
                || tools.programs.iter().any(|name| find_on(search, name.as_ref(), dir).is_some())
        });
        let folder: Option<fn(&Path) -> bool> = Some(|path| fs::create_dir_all(path).is_ok());
        let file: Option<fn(&Path) -> bool> = Some(|path| fs::File::create_new(path).is_ok());
        for (patterns, create) in
            [(tools.folders, folder), (tools.files, file), (tools.optional, None)]
        {
            for path in patterns.iter().filter_map(|pattern| env.expand(pattern)) {
                let exists = path.exists();
                if !(exists || create.is_some() && *in_use) || path.starts_with(dir) {
                    continue;
                }
                let real = resolve(&path);
                // Another task may create it at the same moment.
                let made = || create.is_some_and(|create| create(&real)) || real.exists();
                if steady(&path) && allowed(&real) && (exists || made()) {
                    caches.push(real);
                }
            }
        }
    }
    if find_on(search, "pnpm".as_ref(), dir).is_some() || has_any(dir, &["pnpm-lock.yaml"]) {
        caches.extend(pnpm_locks(env).filter(allowed));
    }
    caches
}

/// Where pnpm locks its stores, whatever `TMPDIR` says, if that folder is the user's own.
fn pnpm_locks(env: &Environment) -> Option<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let above = env.get("XDG_RUNTIME_DIR").map_or(Path::new("/tmp"), Path::new);
    let locks = resolve(above).join(format!("pnpm-store-operation-locks-{user}"));
    fs::DirBuilder::new().mode(0o700).create(&locks).ok();
    let is_own = locks.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == user);
    is_own.then_some(locks)
}

/// Sets what keeps tools from straying out of their caches and `TMPDIR`.
pub fn redirect_tools(exec_env: &ExecEnv, env: &mut Environment) {
    // pnpm's home is a `bin` folder. If pnpm cannot write there, it puts its store among the sources.
    if let Some(home) = env.expand("$PLATFORM_CACHE/pnpm/deepcode") {
        env.set("PNPM_HOME", home);
    }
    // Java ignores TMPDIR. It announces this variable on stderr, so only its projects get it.
    if has_any(&exec_env.dir, MAVEN) || has_any(&exec_env.dir, GRADLE) {
        let option = format!("-Djava.io.tmpdir=\"{}\"", exec_env.tmp.display());
        env.add_option("JAVA_TOOL_OPTIONS", &option);
    }
    // With one of Poetry's environments on PATH, the folder that holds them takes no new one.
    if env.search_path("PATH").any(|entry| entry.iter().any(|part| part == "pypoetry")) {
        env.set("POETRY_VIRTUALENVS_IN_PROJECT", "true");
    }
}

fn has_any(dir: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| dir.join(name).exists())
}
