//! The files that run on the user's machine outside any sandbox, or that steer later runs.

use deepcode_merge::RepoPath;

const STEERS_AGENTS: &str = "which steers agents";

/// Each has what such a file does, and the names of such files and folders, at any depth.
const KINDS: &[(&str, &str)] = &[
    ("which steers later runs", "deepcode.toml .deepcode .worktreeinclude"),
    (
        "which git runs on your machine",
        ".husky .githooks .git-hooks git-hooks githooks .pre-commit-config.yaml .pre-commit-config.yml \
         lefthook.yml lefthook.yaml lefthook.toml .lefthook.yml .lefthook.yaml .lefthook \
         lefthook-local.yml .overcommit.yml .simple-git-hooks.json .huskyrc",
    ),
    (
        "which your CI runs",
        ".github/workflows .github/actions .gitlab-ci.yml .gitlab/ci .circleci .travis.yml \
         .buildkite .woodpecker .woodpecker.yml .drone.yml .cirrus.yml .forgejo/workflows \
         .gitea/workflows jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml appveyor.yml \
         .appveyor.yml",
    ),
    ("which your shell runs", ".envrc mise.toml .mise.toml .mise"),
    (
        STEERS_AGENTS,
        ".claude claude.md claude.local.md .mcp.json .codex .agents agents.md agents.override.md \
         .gemini gemini.md .opencode opencode.json opencode.jsonc .cursor .cursorrules .windsurf \
         .windsurfrules .aider.conf.yml .kiro/hooks .kiro/settings .kiro/steering \
         .github/copilot-instructions.md",
    ),
    (
        "which your editor obeys",
        ".vscode .idea .zed .devcontainer .devcontainer.json .helix .dir-locals.el .exrc .nvim.lua",
    ),
];

/// Whether an agent CLI takes settings or instructions from the file at `path`.
pub fn steers_agents(path: &RepoPath) -> bool {
    purpose(path) == Some(STEERS_AGENTS)
}

/// What the file at `path` does, if it is one of them. Case is ignored, as some disks ignore it.
pub(super) fn purpose(path: &RepoPath) -> Option<&'static str> {
    let path = format!("/{}/", String::from_utf8_lossy(path.as_bytes()).to_lowercase());
    // Nothing reads the copies that tests keep.
    if ["/fixtures/", "/testdata/"].iter().any(|folder| path.contains(folder)) {
        return None;
    }
    let has = |name: &str| {
        let mut places =
            path.match_indices(name).map(|(at, _)| (&path[..at], &path[at + name.len()..]));
        // A page of a manual may have such a name, and agents look for these in capitals.
        let is_page = |before: &str| name.ends_with(".md") && before.starts_with("/docs/");
        places.any(|(before, after)| {
            before.ends_with('/') && after.starts_with('/') && !is_page(before)
        })
    };
    KINDS.iter().find(|(_, names)| names.split(' ').any(has)).map(|(purpose, _)| *purpose)
}
