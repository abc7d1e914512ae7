//! What a job needs, what a worker has, and finding out which workers there are.

use std::time::Duration;

use async_nats::StatusCode;
use deepcode_types::Label;
use futures::StreamExt;
use futures::stream::select;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout, timeout_at};

use crate::server::Connection;
use crate::{Result, Server};

/// Every worker answers a request on this.
const CENSUS: &str = "deepcode.workers";
/// Only time tells that all have answered.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// A worker has places for each, so that no check waits for an attempt that waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Attempt,
    Check,
}

/// Jobs that need the same share a queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    pub kind: Kind,
    /// Of deepcode, and of what its two sides say to each other.
    pub version: String,
    pub label: Option<Label>,
    pub agents: Vec<String>,
    pub for_native: Vec<ForNative>,
    /// The names of the secret variables that the job is meant to have.
    pub variables: Vec<String>,
    /// The workers that have failed at such a job.
    pub avoids: Vec<Label>,
}

/// What the built-in agent takes from the config of the machine that it runs on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ForNative {
    /// With its key.
    Provider(String),
    /// A model that can be asked, for a job that names none.
    Model,
    Preset(String),
}

/// What a worker has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// It counts as one of its labels.
    pub name: Label,
    pub version: String,
    pub labels: Vec<Label>,
    pub agents: Vec<String>,
    /// Missing from an older worker, whose version must still be told.
    #[serde(default)]
    pub for_native: Vec<ForNative>,
    pub variables: Vec<String>,
    /// Such as "linux x86_64".
    pub system: String,
    /// Attempts at once.
    pub jobs: usize,
    pub check_jobs: usize,
}

/// A worker, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    #[serde(flatten)]
    pub profile: Profile,
    /// Its attempts, as `RUN/TASK`.
    pub tasks: Vec<String>,
    pub checks: usize,
    /// The work that it holds for runs which it cannot reach, as `REF in FOLDER`.
    pub kept: Vec<String>,
}

impl Profile {
    /// The first thing that keeps it from a job, in words that follow its name.
    pub fn lacks(&self, needs: &Needs) -> Option<String> {
        let is_own = |label: &&Label| self.name == **label || self.labels.contains(label);
        let missing =
            |own: &[String], all: &[String]| all.iter().find(|it| !own.contains(it)).cloned();
        if self.version != needs.version {
            Some(format!("runs deepcode {}, and not {}", self.version, needs.version))
        } else if needs.avoids.contains(&self.name) {
            Some("has failed earlier in this run".into())
        } else if let Some(label) = needs.label.as_ref().filter(|it| !is_own(it)) {
            Some(format!("does not have the label `{label}`"))
        } else if let Some(agent) = missing(&self.agents, &needs.agents) {
            Some(format!("has no {agent} that is logged in"))
        } else if let Some(need) = needs.for_native.iter().find(|it| !self.for_native.contains(it))
        {
            Some(match need {
                ForNative::Provider(name) => format!("has no provider `{name}`, or no key for it"),
                ForNative::Model => {
                    "has no `native_model` that it can ask, and the task has no `model`".into()
                }
                ForNative::Preset(name) => format!("has no preset `{name}`"),
            })
        } else {
            let variable = missing(&self.variables, &needs.variables)?;
            Some(format!("does not give its tasks a {variable} of its own with `pass_env`"))
        }
    }
}

/// Dots divide a subject, and no part may be empty.
fn subject_of(worker: &Label) -> String {
    format!("{CENSUS}.{}", worker.as_str().replace('.', "+"))
}

impl Server {
    /// The workers that answer, by name. It stops listening once it has `enough`.
    pub fn workers(&self, enough: &(dyn Fn(&[Presence]) -> bool + Sync)) -> Result<Vec<Presence>> {
        self.runtime().block_on(self.connection.census(enough))
    }

    /// Whether a worker of that name answers.
    pub fn has_worker(&self, name: &Label) -> bool {
        let request = self.connection.client.request(subject_of(name), Default::default());
        self.runtime().block_on(async { matches!(timeout(ANSWER_TIME, request).await, Ok(Ok(_))) })
    }

    /// Answers every census from now on, and to its name.
    pub fn be_present(&self, presence: Box<dyn Fn() -> Presence + Send>) -> Result<()> {
        let (via, client) = (&self.connection, self.connection.client.clone());
        let subscribe = |subject: String| {
            self.runtime().block_on(client.subscribe(subject)).map_err(via.failed("subscribe"))
        };
        let own = subject_of(&presence().profile.name);
        let mut requests = select(subscribe(CENSUS.into())?, subscribe(own)?);
        self.runtime().block_on(client.flush()).map_err(via.failed("subscribe"))?;
        self.spawn(async move {
            while let Some(request) = requests.next().await {
                if let (Some(inbox), Ok(answer)) = (request.reply, serde_json::to_vec(&presence()))
                {
                    client.publish(inbox, answer.into()).await.ok();
                }
            }
        });
        Ok(())
    }
}

impl Connection {
    pub(crate) async fn census(
        &self,
        enough: &(dyn Fn(&[Presence]) -> bool + Sync),
    ) -> Result<Vec<Presence>> {
        self.require_connection()?;
        let inbox = self.client.new_inbox();
        let answers = self.client.subscribe(inbox.clone()).await;
        let mut answers = answers.map_err(self.failed("subscribe"))?;
        let asked = self.client.publish_with_reply(CENSUS, inbox, Default::default()).await;
        asked.map_err(self.failed("take a message"))?;
        let (mut found, mut deadline) = (Vec::<Presence>::new(), Instant::now() + self.lease / 3);
        while !enough(&found)
            && let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await
            && answer.status != Some(StatusCode::NO_RESPONDERS)
        {
            found.extend(serde_json::from_slice(&answer.payload).ok());
            deadline = deadline.min(Instant::now() + ANSWER_TIME);
        }
        found.sort_by(|a, b| a.profile.name.cmp(&b.profile.name));
        Ok(found)
    }
}
