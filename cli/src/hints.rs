//! The next step to take after each error of a library. No other code adds a hint to one, except
//! that an error in a plan or in the settings brings its own.

use deepcode_orchestrator::delivery::DeliveryError;
use deepcode_orchestrator::plan::Excerpt;
use deepcode_orchestrator::remote::{RemoteError, ServerError};
use deepcode_orchestrator::report::Status;
use deepcode_orchestrator::session::SessionError;
use deepcode_orchestrator::{AgentError, Error, GitError, Refusal, RunId, StoreError};
use deepcode_report::text::{block, line, quoted};
use deepcode_schedules::Error as JobError;

use crate::failure::{Exit, Failure};

impl Failure {
    /// An error that cut a run short after it had started.
    pub fn during(run: &RunId, error: Error) -> Self {
        let hint = match error {
            Error::Store(StoreError::Fenced(_)) => format!("see `deepcode status {run}`"),
            Error::Git(GitError::Moved(_)) => {
                format!("no work is lost; run `deepcode resume {run}` in its new place")
            }
            _ => {
                format!("no work is lost; once that is fixed, go on with `deepcode resume {run}`")
            }
        };
        Self { exit: Exit::Incomplete, ..Self::from(error).hint(hint) }
    }

    /// An error that kept the work of a finished run from being pushed.
    pub fn undelivered(run: &RunId, error: DeliveryError) -> Self {
        let hint = format!("no work is lost; try again with `deepcode deliver {run}`");
        Self { exit: Exit::Incomplete, ..Self::from(error).hint(hint) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let excerpt = match &error {
            Error::Input(input) => input.excerpt().map(point_at),
            _ => None,
        };
        Self { excerpt, hint: engine(&error), ..Self::usage(error.to_string()) }
    }
}

impl From<deepcode_web::Error> for Failure {
    fn from(error: deepcode_web::Error) -> Self {
        use deepcode_web::Error::{Chat, Engine, Input, Job, Listen, Start};
        match error {
            Engine(error) => error.into(),
            Job(error) => error.into(),
            Chat(error) => error.into(),
            Listen { .. } => Self::usage(error.to_string())
                .hint("choose another with `--port`, or leave that out for a free one"),
            Start(_) | Input(_) => Self::usage(error.to_string()),
        }
    }
}

impl From<SessionError> for Failure {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Engine(error) => error.into(),
            error => Self::usage(error.to_string()),
        }
    }
}

impl From<DeliveryError> for Failure {
    fn from(error: DeliveryError) -> Self {
        let hint = match error {
            DeliveryError::Engine(error) => return error.into(),
            DeliveryError::NotAsked(_) => Some("say which, with `--push` or `--pr`"),
            DeliveryError::NoPullRequest(_) => Some("open one, with `--pr`"),
            DeliveryError::Uncommitted(_) => Some("commit the edits, and push them yourself"),
            DeliveryError::NothingLanded(_) => {
                Some("`deepcode status` says what became of its tasks")
            }
            _ => None,
        };
        Self { hint: hint.map(String::from), ..Self::usage(error.to_string()) }
    }
}

impl From<JobError> for Failure {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Engine(error) => error.into(),
            error => Self { hint: job(&error).map(String::from), ..Self::usage(error.to_string()) },
        }
    }
}

/// An error of a scheduled run with its next step, for someone who reads it hours later.
pub fn for_later(error: &JobError) -> String {
    let hint = match error {
        JobError::Engine(Error::Agent(_)) => {
            Some("`deepcode schedule install` gives the timer the PATH of your shell".into())
        }
        JobError::Engine(error) | JobError::Delivery(DeliveryError::Engine(error)) => engine(error),
        error => job(error).map(String::from),
    };
    hint.map_or_else(|| error.to_string(), |hint| format!("{error}\n{hint}"))
}

fn engine(error: &Error) -> Option<String> {
    let fixed = match error {
        Error::Input(input) => return input.hint().map(block),
        Error::WithheldVariables { names, .. } => {
            let names = block(&names.join(","));
            return Some(format!(
                "give it to them with `--pass-env {names}`, or test without it with `--withhold-env {names}`; \
                 the settings are `pass_env` and `withhold_env`"
            ));
        }
        Error::OnlyForJobs(_) => {
            "add the plan with `deepcode schedule add`, and try it with `deepcode schedule run`"
        }
        Error::Remote(error) => return remote(error),
        Error::Exclusive(..) => "leave one of the two out",
        Error::NoFolder { .. } => {
            "commit the folder or use `--uncommitted`; or run deepcode in another folder, or correct `dir`"
        }
        Error::Git(GitError::NoCheckout) => "run deepcode in a checkout",
        Error::AlreadyOpen(_) => "leave that shell first; `deepcode status` shows its folder",
        Error::NoConversation { .. } => "leave `--agent` out, to get a shell",
        Error::SteersAgent { .. } => "read that first: without `--agent` you get a shell",
        Error::Refused(Refusal::Racing { .. }) => {
            "wait for one, or give it one agent with `deepcode retry --agent`"
        }
        Error::NoRemote => "add one with `git remote add origin URL`",
        Error::NoGh => "install the GitHub CLI and run `gh auth login`, or use `--push` alone",
        Error::Git(GitError::NoIdentity { .. }) => {
            "run `git config --global user.name \"Your Name\"` and \
             `git config --global user.email you@example.com`"
        }
        Error::Git(GitError::NoGit(_) | GitError::OldGit { .. }) => {
            "install git 2.38 or later, and put it on PATH"
        }
        Error::Git(GitError::NotARepository { .. }) => {
            "run deepcode inside a repository, or name one with `-C DIR`"
        }
        Error::Git(GitError::NoCommits) => {
            "tasks start from a commit, so make a first one with `git commit`"
        }
        Error::Git(GitError::UnknownRevision(_)) => "give `base` a branch, a tag or a commit id",
        Error::Git(GitError::BadBranchName(_)) | Error::BranchInTheWay { .. } => {
            "choose another name for `into`"
        }
        Error::Store(StoreError::TooNew { .. }) => {
            "upgrade deepcode; the store has not been touched"
        }
        Error::Agent(AgentError::NoneInstalled) => {
            "give it one with `--model provider/name`, or install a CLI \
             (`npm install -g @anthropic-ai/claude-code` or `npm install -g @openai/codex`)"
        }
        Error::Agent(AgentError::Missing { program, .. }) => match program.as_str() {
            "claude" => {
                "install it with `npm install -g @anthropic-ai/claude-code`, or add its folder to PATH"
            }
            "codex" => "install it with `npm install -g @openai/codex`, or add its folder to PATH",
            _ => "install it, or add its folder to PATH",
        },
        Error::Agent(AgentError::TooOld { upgrade, .. }) => {
            return Some(format!("upgrade it with `{upgrade}`"));
        }
        Error::Agent(AgentError::NoCost(agent)) => {
            return Some(format!(
                "use `max_tokens`, or give its dollars per million tokens in your config: \
                 `prices.{agent} = {{ input = …, cached_input = …, output = … }}`"
            ));
        }
        Error::Agent(AgentError::NoTokens(_)) => "use `timeout` to bound it instead",
        Error::Nested => "do the work in this task, or ask for more tasks in its answer",
        Error::NoRuns => "start one with `deepcode swarm`",
        Error::UnknownRun { .. } => "`deepcode runs` lists them",
        Error::UnknownTask { nearest: Some(name), .. } => {
            return Some(format!("did you mean {}?", quoted(name)));
        }
        Error::UnknownTask { .. } | Error::Refused(Refusal::NoSuchTask { .. }) => {
            "`deepcode status` lists the tasks"
        }
        Error::NoHome | Error::RootInRepository(_) => {
            "name a folder outside the repository with `--worktree-root`"
        }
        Error::DiskFull { .. } => "free some space; `deepcode gc` removes idle slots and old logs",
        Error::Refused(Refusal::NeedNotMet { state, .. }) if !state.is_at_rest() => "wait for it",
        Error::Refused(Refusal::NeedNotMet { need, .. }) => {
            let need = quoted(need);
            return Some(format!("`deepcode retry {need}` also releases the tasks that need it"));
        }
        Error::Refused(Refusal::WrongState { state: Status::Held, .. }) => {
            "`deepcode land` lands held work"
        }
        Error::Refused(Refusal::WrongState { state: Status::Landed, action, .. })
            if action == "drop" =>
        {
            "`deepcode undo` takes landed work back"
        }
        Error::Refused(Refusal::NotAllSeen { .. }) => {
            "name the tasks, as in `deepcode land TASK`, or wait for the run to end"
        }
        Error::Refused(Refusal::Changed { .. }) => "read its newest work, and land that",
        Error::Refused(Refusal::Unseen { .. }) => "read and land that task first",
        Error::Refused(Refusal::StillRunning | Refusal::Busy { .. }) => {
            "wait for it, or use `deepcode stop`"
        }
        Error::Refused(Refusal::NameTaken { .. }) => {
            "choose another name, or give that task more to do with `deepcode send`"
        }
        Error::Refused(Refusal::TooLong { .. }) => "put the text in a file, and send its path",
        Error::Refused(Refusal::MailboxFull { .. }) => "send it again once some have been read",
        Error::Refused(Refusal::BranchCheckedOut { .. }) => {
            "switch to another branch there, and try again"
        }
        Error::Refused(Refusal::BranchEdited { .. }) => {
            "finish on that branch, then `deepcode land`"
        }
        _ => return None,
    };
    Some(fixed.into())
}

fn remote(error: &RemoteError) -> Option<String> {
    let login = |url: &deepcode_orchestrator::remote::ServerUrl, keys: &str| {
        Some(format!("give {keys} under `[servers.\"{}\"]` in your own config", url.authority()))
    };
    let fixed = match error {
        RemoteError::Server(ServerError::NoLogin(url) | ServerError::LoginRefused(url)) => {
            return login(
                url,
                "`user` and `password`, `token`, `credentials`, or `cert` and `key`",
            );
        }
        RemoteError::Server(ServerError::Tls { url, .. }) => {
            let hint = login(url, "its authority as `ca`")?;
            return Some(format!(
                "off loopback a server needs a certificate; if you made it, {hint}"
            ));
        }
        RemoteError::NoWorkers(url) => {
            return Some(format!(
                "start one with `deepcode worker --remote {url}`, or use `--local`"
            ));
        }
        RemoteError::Server(ServerError::Unreachable { .. }) => {
            "check the address, or start the server with `nats-server -js -a 127.0.0.1`; a run can also use `--local`"
        }
        RemoteError::Server(ServerError::OpenToAll(_)) => {
            "start it with a login, or on loopback and reach it through SSH"
        }
        RemoteError::Server(ServerError::NoJetStream(_)) => "start it with `-js`",
        RemoteError::Server(ServerError::Limit { .. }) => "raise that limit on the server",
        RemoteError::Server(ServerError::Failed { .. }) => {
            "see the server's log; docs/remote.md lists what a login must be allowed"
        }
        RemoteError::NoServer => "use `--remote URL`, or set `remote` in your own config",
        RemoteError::LabelWithoutServer { .. } => {
            "use `--remote URL`, or run it here with `--local`"
        }
        RemoteError::NoFitWorker { .. } => {
            "`deepcode workers` shows what each has; `--local` runs it here"
        }
        RemoteError::NotPortable(_) => "run it here with `--local`",
        RemoteError::TrustedHooks(_) => "give that task `runs_on = \"local\"`, or use `--local`",
        RemoteError::ReservedLabel(_) => "choose another with `--name` or `--label`",
        RemoteError::NameTaken(_) | RemoteError::BadName(_) => "choose another with `--name`",
        _ => return None,
    };
    Some(fixed.into())
}

fn job(error: &JobError) -> Option<&'static str> {
    Some(match error {
        JobError::Name(_) => {
            "use up to 48 letters, digits, `-` and `_`, starting with a letter or digit"
        }
        JobError::Cron { .. } => {
            "give minute, hour, day, month and weekday, in quotes: \"0 2 * * *\" is 02:00 every day"
        }
        JobError::Zone(_) => "use a name from the tz database, such as Europe/Berlin or UTC",
        JobError::Exists(_) => "choose another name, or use `--replace`",
        JobError::Unknown(_) => "`deepcode schedule list` shows the jobs",
        JobError::Running(_) => "wait for it, or end its run with `deepcode stop`",
        JobError::NotForJobs(_) => "leave it out; `--pr` opens one pull request for each run",
        JobError::InTask => "say in the task's answer what should be scheduled",
        JobError::Moved(_) => "add the job again from where it is now, with `--replace`",
        JobError::NoUpstream(_) => {
            "set one with `git branch --set-upstream-to`, or leave `fetch` out"
        }
        JobError::ScriptChanged { .. } => {
            "read the change, then add the job again with `--replace`"
        }
        JobError::KeepsDying(_) => "`deepcode resume` goes on with its run",
        JobError::Timer { .. } => {
            "choose another timer with `--with`, or keep `deepcode schedule serve` running"
        }
        _ => return None,
    })
}

/// The line of a file that an error is about, with a mark under the place.
fn point_at(excerpt: &Excerpt) -> String {
    let number = excerpt.line.to_string();
    let before = deepcode_text::head_chars(&excerpt.text, excerpt.column.saturating_sub(1));
    let (gutter, offset) = (number.len(), console::measure_text_width(&line(before)));
    format!("  {number} | {}\n  {:gutter$} | {:offset$}^", line(&excerpt.text), "", "")
}
