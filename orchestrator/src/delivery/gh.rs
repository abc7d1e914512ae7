//! Running the user's own `gh`, with its login, and reading GitHub's REST API through it.

use std::collections::HashMap;
use std::time::Duration;

use deepcode_worker::{HostCommand, Program, Stop};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{DeliveryError, Result};
use crate::Workspace;
use crate::clock::now;

/// What GitHub asks for when a refusal names no time.
pub(super) const RATE_LIMIT_PAUSE: Duration = Duration::from_mins(1);
const PAGE: usize = 100;
/// GitHub lists no more than this of most things either.
const MOST_PAGES: usize = 30;

#[derive(Clone, Copy)]
pub(super) struct Gh<'a> {
    pub workspace: &'a Workspace,
    pub stop: &'a Stop,
}

impl Gh<'_> {
    /// What it printed, and how it failed if it did.
    pub fn run(
        &self,
        args: impl IntoIterator<Item = String>,
        input: &str,
    ) -> (String, Option<String>) {
        let mut program = Program::new(["gh".to_owned()].into_iter().chain(args));
        let plain = [
            ("GH_PROMPT_DISABLED", "1"),
            ("GH_NO_UPDATE_NOTIFIER", "1"),
            ("GH_FORCE_TTY", ""),
            ("CLICOLOR_FORCE", "0"),
        ];
        program.env.extend(plain.map(|(name, value)| (name.into(), value.into())));
        let repo = &self.workspace.repo;
        let host = HostCommand {
            supervisor: &self.workspace.program,
            dir: repo.checkout().unwrap_or(repo.common_dir()),
            timeout: Duration::from_mins(2),
            // The log of a CI job.
            most_bytes: 64 << 20,
            stop: self.stop,
        };
        let (printed, failure) =
            host.try_run(program, input.as_bytes()).unwrap_or_else(|it| (Vec::new(), Some(it)));
        (String::from_utf8_lossy(&printed).into_owned(), failure)
    }
}

/// A pull request's place in the API.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    pub host: String,
    /// `repos/OWNER/NAME`.
    pub repository: String,
    pub number: u64,
}

impl Address {
    pub fn of(url: &str) -> Option<Self> {
        let parts: Vec<_> = url.split_once("://")?.1.split('/').collect();
        let [host, owner, name, "pull", number] = parts[..] else { return None };
        Some(Self {
            host: host.into(),
            repository: format!("repos/{owner}/{name}"),
            number: number.parse().ok()?,
        })
    }
}

/// Asks one thing at a time, and only for what has changed, as GitHub's rate limits require.
pub(super) struct Api<'a> {
    gh: Gh<'a>,
    /// The last answer to each request, with its entity tag.
    known: HashMap<String, (String, Page)>,
    /// How many requests have counted against the limit.
    pub counted: u32,
}

#[derive(Clone)]
struct Page {
    body: Value,
    has_next: bool,
}

impl<'a> Api<'a> {
    pub fn new(gh: Gh<'a>) -> Self {
        Self { gh, known: HashMap::new(), counted: 0 }
    }

    /// `path` is within the repository. `None` if that is not there, or not for us to see.
    pub fn get<T: DeserializeOwned>(&mut self, at: &Address, path: &str) -> Result<Option<T>> {
        self.page(at, path)?.map(|page| parse(page.body)).transpose()
    }

    /// Every page of a list, which is the answer itself or its field `key`.
    pub fn list<T: DeserializeOwned>(
        &mut self,
        at: &Address,
        path: &str,
        key: Option<&str>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for number in 1..=MOST_PAGES {
            let path = format!("{path}?per_page={PAGE}&page={number}");
            let Some(Page { mut body, has_next }) = self.page(at, &path)? else {
                return Err(failed(format!("is not allowed to read {}/{path}", at.repository)));
            };
            let items: Vec<T> =
                parse(key.and_then(|key| body.get_mut(key)).map(Value::take).unwrap_or(body))?;
            // A full page stays the same when another comes after it.
            let may_go_on = has_next || items.len() == PAGE;
            all.extend(items);
            if !may_go_on {
                break;
            }
        }
        Ok(all)
    }

    /// The log of a job of GitHub Actions, if it can be had.
    pub fn log(&mut self, at: &Address, job: u64) -> Option<String> {
        self.counted += 1;
        let args = [
            "api".into(),
            format!("--hostname={}", at.host),
            format!("{}/actions/jobs/{job}/logs", at.repository),
        ];
        // Newer versions print a log with colours only if they are told to, and older ones lack the flag.
        let tries = [Some("--allow-escape-sequences".to_owned()), None].into_iter();
        let mut logs = tries.map(|flag| self.gh.run(args.clone().into_iter().chain(flag), ""));
        logs.find_map(|(log, failure)| failure.is_none().then_some(log))
    }

    fn page(&mut self, at: &Address, path: &str) -> Result<Option<Page>> {
        let path = format!("{}/{path}", at.repository);
        let key = format!("{}/{path}", at.host);
        let mut args =
            vec!["api".into(), "--include".into(), format!("--hostname={}", at.host), path];
        args.extend(self.known.get(&key).map(|(tag, _)| format!("--header=If-None-Match: {tag}")));
        let (printed, failure) = self.gh.run(args, "");
        let failure = failure.unwrap_or_else(|| "printed no answer".into());
        let Some(response) = Response::parse(&printed) else { return Err(failed(failure)) };
        self.counted += u32::from(response.status != 304);
        match response.status {
            304 => Ok(self.known.get(&key).map(|(_, page)| page.clone())),
            200 => {
                let body = serde_json::from_str(response.body)
                    .map_err(|error| failed(format!("printed no JSON: {error}")))?;
                let has_next =
                    response.header("link").is_some_and(|it| it.contains("rel=\"next\""));
                let page = Page { body, has_next };
                self.known
                    .extend(response.header("etag").map(|tag| (key, (tag.into(), page.clone()))));
                Ok(Some(page))
            }
            _ if let Some(wait) = response.pause() => Err(DeliveryError::RateLimited { wait }),
            403 | 404 => Ok(None),
            _ => Err(failed(failure)),
        }
    }
}

fn parse<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value)
        .map_err(|error| failed(format!("printed something unexpected: {error}")))
}

fn failed(cause: String) -> DeliveryError {
    DeliveryError::Gh { command: "api", cause }
}

/// What `gh api --include` prints.
struct Response<'a> {
    status: u16,
    head: &'a str,
    body: &'a str,
}

impl<'a> Response<'a> {
    fn parse(printed: &'a str) -> Option<Self> {
        let (head, body) = printed.split_once("\n\r\n").or(printed.split_once("\n\n"))?;
        Some(Self {
            status: head.strip_prefix("HTTP/")?.split(' ').nth(1)?.trim().parse().ok()?,
            head,
            body,
        })
    }

    fn header(&self, wanted: &str) -> Option<&'a str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    }

    /// How long to stay away, if this is a refusal for a rate limit.
    fn pause(&self) -> Option<Duration> {
        let number = |name| self.header(name)?.parse::<u64>().ok();
        let until_reset = number("x-ratelimit-reset")
            .filter(|_| number("x-ratelimit-remaining") == Some(0))
            .map(|reset| reset.saturating_sub(now().unsigned_abs() / 1000) + 1);
        let named = number("retry-after").or(until_reset).map(Duration::from_secs);
        let says_so = self.status == 429 || self.body.contains("rate limit");
        named.or(says_so.then_some(RATE_LIMIT_PAUSE)).filter(|_| matches!(self.status, 403 | 429))
    }
}
