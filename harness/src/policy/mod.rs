//! Which calls may run: modes, rules and approvals.

pub(crate) mod guards;
pub(crate) mod sensitive;
pub(crate) mod shell;

use std::path::Path;

use deepcode_types::{Decision, Mode, Rule, RuleSubject};
use deepcode_worker::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::shell::{Kind, Part};
use crate::Effect;

#[derive(Clone, Debug, PartialEq)]
pub struct Permissions {
    pub mode: Mode,
    /// The last one that matches wins.
    pub rules: Vec<Rule>,
    /// From Claude Code's settings. The strictest that matches wins, also over `rules`.
    pub guards: Vec<Rule>,
    /// Someone else's, such as a worker's own. A call must pass both.
    pub bound: Option<Box<Permissions>>,
}

/// What a rule's pattern is matched against.
#[derive(Clone, Copy)]
pub(crate) enum Argument<'a> {
    /// With every symlink resolved.
    Path {
        real: &'a Path,
        dir: &'a Path,
        home: Option<&'a Path>,
    },
    Command(&'a [Part]),
    Text(&'a str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ruling {
    pub decision: Decision,
    pub reason: String,
    /// Whether the mode alone decided, which an observer may overrule where a rule may not be.
    pub by_mode: bool,
}

impl Ruling {
    fn strictness(&self) -> (Decision, bool) {
        (self.decision, !self.by_mode)
    }

    fn firm(decision: Decision, reason: impl Into<String>) -> Self {
        Self { decision, reason: reason.into(), by_mode: false }
    }
}

impl Permissions {
    pub fn new(mode: Mode, rules: Vec<Rule>) -> Self {
        Self { mode, rules, guards: Vec::new(), bound: None }
    }

    pub(crate) fn strictest_mode(&self) -> Mode {
        self.bound.iter().map(|bound| bound.mode).fold(self.mode, Mode::min)
    }

    pub(crate) fn judge(&self, tool: &str, effect: Effect, argument: Argument<'_>) -> Ruling {
        let bound = self.bound.as_ref().map(|bound| bound.judge(tool, effect, argument));
        bound.into_iter().fold(self.judge_alone(tool, effect, argument), |own, bound| {
            std::cmp::max_by_key(bound, own, Ruling::strictness)
        })
    }

    fn judge_alone(&self, tool: &str, effect: Effect, argument: Argument<'_>) -> Ruling {
        if self.mode == Mode::Plan && matches!(effect, Effect::Write | Effect::Delegate) {
            return Ruling::firm(Decision::Deny, "nothing may be changed in plan mode");
        }
        let Argument::Command(parts) = argument else {
            return self
                .by_rule(tool, argument)
                .unwrap_or_else(|| self.by_mode(effect == Effect::Write));
        };
        let rulings = parts.iter().filter_map(|part| self.judge_part(tool, part));
        // An empty command has no parts, and is still subject to the rules on its tool.
        let empty = parts.is_empty().then(|| self.by_rule(tool, Argument::Text(""))).flatten();
        rulings.chain(empty).max_by_key(Ruling::strictness).unwrap_or_else(|| self.by_mode(false))
    }

    fn judge_part(&self, tool: &str, part: &Part) -> Option<Ruling> {
        let ruled = self.by_rule(tool, Argument::Text(&part.text));
        let ask = |reason: &str| Some(Ruling::firm(Decision::Ask, reason));
        let is_restricted =
            self.rules.iter().chain(&self.guards).any(|rule| !rule.allows() && rule.names(tool));
        match part.kind {
            _ if ruled.as_ref().is_some_and(|ruling| ruling.decision == Decision::Deny) => ruled,
            Kind::Unparsed => ask("the command cannot be parsed"),
            Kind::Opaque if self.mode != Mode::FullAuto || is_restricted => {
                ask("what the command runs cannot be told from its text")
            }
            Kind::Alias => ruled.filter(|ruling| ruling.decision != Decision::Allow),
            kind => ruled.or_else(|| Some(self.by_mode(kind != Kind::Reads))),
        }
    }

    /// Whether a rule keeps this file from `read_file`, and so from searches.
    pub(crate) fn hides(&self, file: Argument<'_>) -> bool {
        self.by_rule("read_file", file).is_some_and(|ruling| ruling.decision != Decision::Allow)
            || self.bound.as_ref().is_some_and(|bound| bound.hides(file))
    }

    fn by_rule(&self, tool: &str, argument: Argument<'_>) -> Option<Ruling> {
        let subject = match argument {
            Argument::Path { real, dir, home } => RuleSubject::Path(real, dir, home),
            Argument::Text(text) => RuleSubject::Text(text),
            Argument::Command(_) => return None,
        };
        let domain = match argument {
            Argument::Text(url) if tool == "web_fetch" => guards::domain(url),
            _ => None,
        };
        let guarded = domain.as_deref().map_or(subject, RuleSubject::Text);
        let guards = self.guards.iter().filter(|guard| guard.matches(tool, guarded));
        let last = self.rules.iter().rfind(|rule| rule.matches(tool, subject));
        let rule = guards.chain(last).max_by_key(|rule| rule.decision)?;
        Some(Ruling::firm(rule.decision, format!("the rule `{rule}`")))
    }

    fn by_mode(&self, writes: bool) -> Ruling {
        let asks = writes && self.mode != Mode::FullAuto;
        let decision = if asks { Decision::Ask } else { Decision::Allow };
        Ruling { decision, reason: format!("writes ask in {} mode", self.mode), by_mode: true }
    }
}

/// A call that waits for approval.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub tool: String,
    pub arguments: Value,
    /// Why it is asked.
    pub reason: String,
}

/// Only [`Self::AllowedOnce`] lets the call run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    AllowedOnce,
    /// With what the model should be told, if anything.
    Rejected(Option<String>),
    /// The question was withdrawn, or dismissed without an answer.
    Cancelled,
    /// Nobody is there to ask.
    Unavailable,
}

/// Whoever can be asked. A turn asks one question at a time, and drops the future when it is stopped.
pub trait Approver: Send + Sync {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Approval>;
}

#[cfg(test)]
mod tests {
    use super::Decision::{Allow, Ask, Deny};
    use super::*;

    fn permissions(mode: Mode, rules: &[&str]) -> Permissions {
        Permissions::new(mode, rules.iter().map(|rule| rule.parse().unwrap()).collect())
    }

    fn expect(permissions: &Permissions, decision: Decision, commands: &[&str]) {
        for command in commands {
            let parts = shell::parts(command);
            let effect = if shell::only_reads(&parts) { Effect::Read } else { Effect::Write };
            let ruling = permissions.judge("bash", effect, Argument::Command(&parts));
            assert_eq!(ruling.decision, decision, "{command}: {parts:?}");
        }
    }

    const READS: &[&str] = &[
        "ls -la src/*.rs",
        "git status && git diff HEAD~1 | head -n 5",
        "cd src; grep -rn 'a > b' . 2>/dev/null || echo \"none\" >&2",
        "find . -name '*.rs' | wc -l",
        "",
    ];
    const WRITES: &[&str] = &[
        "ls; touch x",
        "ls > listing",
        "echo $(touch x)",
        "cat <(touch x)",
        "find . -delete",
        "sort -o x y",
        "git diff --output=x",
        "git -c core.pager=x log",
        "PATH=. ls",
        "PATH=.; ls",
        "./ls",
        "ls() { true; }; ls",
        "cat .env",
        "cat $FILE",
        "cat <<E > x\nhi\nE",
    ];

    #[test]
    fn modes_differ_only_in_writes() {
        for (mode, decision) in [(Mode::Plan, Deny), (Mode::Default, Ask), (Mode::FullAuto, Allow)]
        {
            expect(&permissions(mode, &[]), Allow, READS);
            expect(&permissions(mode, &[]), decision, WRITES);
        }
        expect(&permissions(Mode::Plan, &["allow bash"]), Deny, WRITES);
    }

    #[test]
    fn the_last_matching_rule_wins_for_each_part() {
        let rules = permissions(
            Mode::Default,
            &["allow bash(git *)", "deny bash(git push *)", "allow bash(git push --dry-run)"],
        );
        expect(
            &rules,
            Allow,
            &["git commit -m 'a; rm b'", "git add . && ls", "git push --dry-run"],
        );
        expect(&rules, Deny, &["git push", "git add . && git  'push' origin"]);
        expect(
            &rules,
            Ask,
            &["git add . && make", "git log > x", "X=1 git add .", "./git add", "gitk"],
        );
    }

    #[test]
    fn a_denied_command_is_found_wherever_it_stands() {
        let rules = permissions(Mode::FullAuto, &["deny bash(rm *)"]);
        let denied = [
            "true && (rm x)",
            "for f in *; do rm \"$f\"; done",
            "echo \"$(rm x)\"",
            "echo `rm x`",
            "/bin/rm x",
            "\\rm x",
            "r'm' x",
            "X=1 env -i Y=2 timeout 5 rm x",
            "ls | xargs -n1 rm",
            "find . -exec rm {} ;",
            "bash -lc 'cd a; rm x'",
            "env sh -c \"rm x\"",
            "eval 'rm x'",
            "cat <<E\n$(rm x)\nE",
            "ls\nrm x",
        ];
        expect(&rules, Deny, &denied);
        expect(
            &rules,
            Ask,
            &[
                "$TOOL x",
                "sh -c \"$X\"",
                "echo rm x | sh",
                "r? x",
                "env >/dev/null rm x",
                "cat <<E\n`rm x`\nE",
            ],
        );
        expect(
            &rules,
            Allow,
            &["echo rm x", "cargo rm x", "rmdir x", "cat <<'E' > x\n`rm x`\nE", "sh build.sh"],
        );
    }

    #[test]
    fn a_guard_is_not_lifted_by_a_rule_that_allows() {
        let mut guarded = permissions(Mode::FullAuto, &["allow *"]);
        for (decision, tool, pattern) in [
            (Deny, "Bash", Some("git push:*")),
            (Ask, "Bash", Some("git *")),
            (Deny, "WebFetch", Some("domain:Example.com")),
            (Deny, "Skill", Some("deploy")),
            (Deny, "mcp__db", None),
        ] {
            let (tool, pattern) = (tool.into(), pattern.map(Into::into));
            let guard = deepcode_worker::Guard { decision, tool, pattern };
            guarded.guards.extend(guards::rules(&guard).unwrap());
        }
        expect(&guarded, Deny, &["git push", "ls && git push origin"]);
        expect(&guarded, Ask, &["git add .", "$TOOL x"]);
        expect(&guarded, Allow, &["gitk"]);
        for (tool, text, decision) in [
            ("web_fetch", "https://me@EXAMPLE.com.:8443/a", Deny),
            ("web_fetch", "https://example.org/example.com", Allow),
            ("skill", "deploy steps.md", Deny),
            ("skill", "deployment", Allow),
            ("mcp__db__query", "", Deny),
            ("mcp__dbt__run", "", Allow),
        ] {
            let ruling = guarded.judge(tool, Effect::Read, Argument::Text(text));
            assert_eq!(ruling.decision, decision, "{tool} {text}");
        }
    }

    #[test]
    fn a_call_must_pass_both_its_own_permissions_and_their_bound() {
        let own = permissions(
            Mode::FullAuto,
            &["ask bash(touch *)", "deny bash(rm *)", "allow bash(rm a)"],
        );
        let rules = [
            "allow bash(touch *)",
            "allow bash(rm *)",
            "deny bash(git *)",
            "allow bash(git add *)",
        ];
        let bound = permissions(Mode::Default, &rules);
        for (own, bound) in [(own.clone(), bound.clone()), (bound, own)] {
            let both = Permissions { bound: Some(bound.into()), ..own };
            expect(&both, Allow, &["rm a", "git add .", "ls"]);
            expect(&both, Ask, &["touch a", "make"]);
            expect(&both, Deny, &["rm b", "git push"]);
            assert_eq!(both.strictest_mode(), Mode::Default);
        }
    }

    #[test]
    fn what_cannot_be_parsed_is_asked() {
        expect(
            &permissions(Mode::FullAuto, &["allow bash"]),
            Ask,
            &["echo 'open", "if true; then"],
        );
        expect(&permissions(Mode::FullAuto, &["deny bash"]), Deny, &["echo 'open", ""]);
        expect(&permissions(Mode::FullAuto, &[]), Allow, &["$CC main.c"]);
    }

    #[test]
    fn a_rule_on_paths_holds_for_both_ways_of_writing() {
        let rules = permissions(
            Mode::Default,
            &["allow edit_file(src)", "deny write_file(*.lock)", "deny write_file(~/notes/**)"],
        );
        let judge = |tool, path: &str| {
            let (dir, home) = (Path::new("/repo"), Some(Path::new("/home")));
            rules
                .judge(tool, Effect::Write, Argument::Path { real: path.as_ref(), dir, home })
                .decision
        };
        assert_eq!(judge("write_file", "/repo/src/a/b.rs"), Allow);
        assert_eq!(judge("edit_file", "/repo/src/a/Cargo.lock"), Deny);
        assert_eq!(judge("edit_file", "/home/notes/a"), Deny);
        assert_eq!(judge("edit_file", "/elsewhere/src/a.rs"), Ask);
    }
}
