//! `deepcode web`, and the `--web` of `swarm` and `demo`.

use std::thread;
use std::time::{Duration, Instant};

use deepcode_orchestrator::{RunId, Stop};
use deepcode_web::{Address, Problem, Server};
use serde_json::json;

use super::{Invocation, Outcome};
use crate::failure::{Exit, Failure};
use crate::output::{can_ask, print, print_json_line, tell};
use crate::signals;

/// With no terminal, how long the page of a finished run is served with nobody on it.
const UNWATCHED: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args, Default)]
pub struct Args {
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

fn explain(error: deepcode_web::Error) -> Problem {
    let Failure { message, hint, .. } = error.into();
    Problem { message, hint }
}

fn open_browser(server: &Server, address: &Address) -> Result<(), Failure> {
    // Without a browser, the printed link still serves.
    if let Err(error) = open::that_detached(server.url_for_one_use(address)?) {
        tracing::info!(%error, "cannot open a browser");
    }
    Ok(())
}

fn serve_while(stop: &Stop, mut is_wanted: impl FnMut() -> bool) {
    while !stop.is_requested() && is_wanted() {
        thread::sleep(POLL);
    }
}

impl Invocation {
    pub(super) fn web(&self, args: Args) -> Outcome {
        let (stop, home) = (signals::catch()?, Address::default());
        let server = self.serve(args.port)?;
        if self.json {
            print_json_line(&json!({"url": server.url(&home)}));
        } else {
            print(server.url(&home));
            tell("Whoever has this link can act as you. Ctrl-C closes the page, and stops no run.");
        }
        if !args.no_open {
            open_browser(&server, &home)?;
        }
        serve_while(&stop, || true);
        Ok(Exit::Success)
    }

    pub(super) fn serve(&self, port: Option<u16>) -> Result<Server, Failure> {
        Ok(Server::start(self.workspace.clone(), port.unwrap_or(0), explain)?)
    }
}

pub(super) fn show_run(server: &Server, run: &RunId) -> Result<(), Failure> {
    let address = Address::of_run(run);
    tell(format!("Follow it at {}", server.url(&address)));
    open_browser(server, &address)
}

/// After the run, its work may still be reviewed there.
pub(super) fn linger(server: &Server) -> Result<(), Failure> {
    let (stop, mut watched) = (signals::catch()?, Instant::now());
    let has_terminal = can_ask();
    if has_terminal {
        tell("\nThe page stays open until Ctrl-C.");
    }
    serve_while(&stop, || {
        if has_terminal || server.is_watched() {
            watched = Instant::now();
        }
        watched.elapsed() < UNWATCHED
    });
    Ok(())
}
