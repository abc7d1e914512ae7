//! `deepcode worker` and `deepcode workers`.

use console::style;
use deepcode_orchestrator::remote::{self, Label, News, Presence, Worker, WorkerOptions};
use deepcode_report::text::{self, count, line};
use itertools::Itertools;
use serde_json::json;

use super::{Outcome, this_program};
use crate::failure::Exit;
use crate::flags::server_url;
use crate::output::{print, print_json, print_json_line, tell};
use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: Server,
    /// Attempts at once [default: max_agents of your config, or 5]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Checks at once [default: one for every four cores, up to 5]
    #[arg(long, value_name = "N")]
    check_jobs: Option<usize>,
    /// What `runs_on` may ask for, besides its name (repeatable)
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<Label>,
    /// What runs call it [default: this machine's name]
    #[arg(long)]
    name: Option<Label>,
}

#[derive(clap::Args)]
pub struct Server {
    /// The NATS server, such as nats://localhost:4222 [default: `remote` in your config]
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
}

pub(super) fn serve(args: Args, json: bool) -> Outcome {
    let Args { server, jobs, check_jobs, label: labels, name } = args;
    let (remote, jobs) = (server_url(server.remote)?, jobs.map(usize::from));
    let options = WorkerOptions { remote, name, labels, jobs, check_jobs };
    let (worker, stop) = (Worker::new(options, this_program()?)?, signals::catch()?);
    let (profile, url) = (worker.profile(), worker.url());
    let say = |news: News| {
        let (word, detail) = match news {
            News::Connected(true) => {
                let (tasks, checks) =
                    (count(profile.jobs, "task"), count(profile.check_jobs, "check"));
                let agents = profile.agents.join(", ");
                (
                    "ready",
                    format!("{} on {url}, for {tasks} and {checks}, with {agents}", profile.name),
                )
            }
            News::Connected(false) => ("waiting", format!("for {url}, which has gone away")),
            News::Began(job) => ("started", job.into()),
            News::Ended(job) => ("ended", job.into()),
            News::Abandoned(job, cause) => ("abandoned", format!("{job}: {cause}")),
            News::Kept(name, mirror) => ("saved", format!("{name} in {}", mirror.display())),
            News::HandedIn(name) => ("sent", format!("{name} to its run")),
        };
        if json {
            print_json_line(&json!({"version": 1, "event": word, "detail": detail}));
        } else {
            tell(format!("{:>10} {}", style(word).cyan().for_stderr(), line(detail)));
        }
    };
    worker.serve(&stop, &say)?;
    Ok(Exit::Success)
}

pub(super) fn list(server: Server, json: bool) -> Outcome {
    let (url, workers) = remote::workers(server_url(server.remote)?)?;
    if json {
        print_json(&json!({"version": 1, "remote": url, "workers": workers}));
    } else if workers.is_empty() {
        print(format!("No workers. Start one with `deepcode worker --remote {url}`."));
    } else {
        let heading = ["WORKER", "TASKS", "CHECKS", "LABELS", "AGENTS", "SYSTEM", "VERSION"];
        let rows = [heading.map(String::from)].into_iter().chain(workers.iter().map(row));
        let mut lines = text::table(&rows.collect_vec()).into_iter();
        lines.next().map(print);
        for (row, Presence { tasks, kept, .. }) in lines.zip(&workers) {
            print(row);
            tasks.iter().for_each(|task| _ = print(format!("    works on {}", line(task))));
            kept.iter().for_each(|name| _ = print(format!("    keeps {}", line(name))));
        }
    }
    Ok(Exit::Success)
}

fn row(Presence { profile, tasks, checks, .. }: &Presence) -> [String; 7] {
    let cells = [
        profile.name.to_string(),
        format!("{} of {}", tasks.len(), profile.jobs),
        format!("{checks} of {}", profile.check_jobs),
        profile.labels.iter().join(", "),
        profile.agents.join(", "),
        profile.system.clone(),
        profile.version.clone(),
    ];
    cells.map(line)
}
