//! A scripted GitHub for the real `gh`, on a socket in the test's own folder.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use serde_json::{Value, json};

use super::with_remote;
use crate::support::World;

#[derive(Default)]
pub struct State {
    /// What each pull request was created with. Their numbers start at 7.
    pub pulls: Vec<Value>,
    /// The answer to a creation is lost, as when a connection drops.
    pub loses_answers: bool,
    pub merged: Vec<usize>,
    /// The lists beneath `repos/o/r/`, by path. Any other is empty.
    pub lists: HashMap<String, Vec<Value>>,
    /// How many requests to refuse for the rate limit.
    pub limited: usize,
    /// Each path that was asked for, with the status of its answer.
    pub log: Vec<(String, u16)>,
}

pub struct GitHub(Arc<Mutex<State>>);

impl GitHub {
    pub fn start() -> (World, Self) {
        let mut world = with_remote();
        let (socket, origin) = (world.root.join("github.sock"), world.root.join("origin.git"));
        let (listener, state) =
            (UnixListener::bind(&socket).unwrap(), Arc::<Mutex<State>>::default());
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = Request::read(&stream) else { continue };
                let mut state = shared.lock().unwrap();
                let (status, headers, body) = state.answer(&request, &origin);
                state.log.push((request.path, status));
                let length = body.len();
                write!(stream, "HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}").ok();
            }
        });
        world.sh("rm ../bin/gh; mkdir ~/.config/gh");
        let config = format!("version: \"1\"\nhttp_unix_socket: {}\n", socket.display());
        fs::write(world.root.join("home/.config/gh/config.yml"), config).unwrap();
        let env = [("GH_TOKEN", "dummy"), ("GH_HOST", "github.localhost"), ("GH_TELEMETRY", "0")];
        world.env.extend(env.map(|(name, value)| (name.into(), value.into())));
        (world, Self(state))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn add(&self, list: &str, mut item: Value) {
        let mut state = self.state();
        item["id"] = (state.lists.values().map(Vec::len).sum::<usize>() + 1).into();
        state.lists.entry(list.into()).or_default().push(item);
    }
}

struct Request {
    path: String,
    tag: Option<String>,
    body: Value,
}

impl Request {
    fn read(stream: &UnixStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let header = |name| {
            head.iter()
                .find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.trim().to_owned()))
        };
        let length = header("content-length:").map_or(Some(0), |it| it.parse().ok())?;
        let body = serde_json::from_reader(reader.take(length)).unwrap_or_default();
        Some(Self {
            path: head.first()?.split(' ').nth(1)?.into(),
            tag: header("if-none-match:"),
            body,
        })
    }
}

const JSON: &str = "Content-Type: application/json\r\n";

impl State {
    fn answer(&mut self, request: &Request, origin: &Path) -> (u16, String, String) {
        let Some((_, path)) = request.path.split_once("/repos/o/r/") else {
            let (status, body) = self.query(&request.body);
            return (status, JSON.into(), body.to_string());
        };
        if self.limited > 0 {
            self.limited -= 1;
            let body = json!({"message": "You have exceeded a secondary rate limit."});
            return (403, format!("{JSON}Retry-After: 1\r\n"), body.to_string());
        }
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let number =
            |key: &str| query.split('&').find_map(|it| it.strip_prefix(key)?.parse::<usize>().ok());
        let (size, page) =
            (number("per_page=").unwrap_or(30).min(100), number("page=").unwrap_or(1));
        let all = self.lists.get(path).cloned().unwrap_or_default();
        let items: Vec<_> = all.iter().skip((page - 1) * size).take(size).collect();
        let body = match path.split('/').collect::<Vec<_>>()[..] {
            ["actions", "jobs", _, "logs"] => {
                let log = "2027-01-01T00:00:00.1Z \x1b[31mFAIL\x1b[0m on Windows\n2027-01-01T00:00:01.1Z ##[error]exit 1\n2027-01-01T00:00:02.1Z Cleaning up\n";
                return (200, "Content-Type: text/plain\r\n".into(), log.into());
            }
            ["collaborators", "writer", "permission"] => json!({"permission": "write"}),
            ["collaborators", "reader", "permission"] => json!({"permission": "read"}),
            ["collaborators", ..] => {
                return (404, JSON.into(), json!({"message": "Not Found"}).to_string());
            }
            ["pulls", number] => {
                let number: usize = number.parse().unwrap();
                let branch = self.pulls[number - 7]["headRefName"].as_str().unwrap();
                let head =
                    git2::Repository::open(origin).unwrap().revparse_single(branch).unwrap().id();
                let merged = self.merged.contains(&number);
                json!({"state": if merged { "closed" } else { "open" }, "merged": merged, "head": {"sha": head.to_string()}})
            }
            [.., "check-runs"] => json!({"total_count": all.len(), "check_runs": items}),
            [.., "status"] => json!({"state": "pending", "statuses": items}),
            _ => json!(items),
        };
        let (body, mut hasher) = (body.to_string(), DefaultHasher::new());
        body.hash(&mut hasher);
        let tag = format!("\"{:x}\"", hasher.finish());
        if request.tag.as_ref() == Some(&tag) {
            return (304, format!("ETag: {tag}\r\n"), String::new());
        }
        let next = format!(
            "Link: <http://api.github.localhost/repositories/1/{path}?page={}>; rel=\"next\"\r\n",
            page + 1
        );
        (
            200,
            format!("{JSON}ETag: {tag}\r\n{}", if all.len() > page * size { &next } else { "" }),
            body,
        )
    }

    fn query(&mut self, request: &Value) -> (u16, Value) {
        let (query, variables) =
            (request["query"].as_str().unwrap_or_default(), &request["variables"]);
        let url = |number: usize| format!("https://github.localhost/o/r/pull/{number}");
        if query.contains("createPullRequest") {
            self.pulls.push(variables["input"].clone());
            let created = json!({"pullRequest": {"id": "P", "url": url(self.pulls.len() + 6)}});
            return match self.loses_answers {
                true => (502, json!({"message": "Bad Gateway"})),
                false => (200, json!({"data": {"createPullRequest": created}})),
            };
        }
        let head = Some(&variables["headBranch"])
            .filter(|it| it.is_string())
            .unwrap_or(&variables["headRefName"]);
        let pull = |number, owner: &str| {
            json!({"url": url(number), "state": "OPEN", "headRefOid": "0", "isCrossRepository": owner != "o",
                "headRefName": head, "baseRefName": "main", "headRepositoryOwner": {"login": owner}})
        };
        let ours = self.pulls.iter().zip(7..).filter(|(input, _)| input["headRefName"] == *head);
        let pulls: Vec<_> =
            [pull(1, "stranger")].into_iter().chain(ours.map(|(_, it)| pull(it, "o"))).collect();
        let repository = match query.contains("pullRequests(") {
            true => json!({"pullRequests": {"nodes": pulls}}),
            false => json!({"id": "R", "name": "r", "owner": {"login": "o"},
                "viewerPermission": "WRITE", "defaultBranchRef": {"name": "trunk"}}),
        };
        (200, json!({"data": {"repository": repository}}))
    }
}
