//! The simulated coordinator, with its tasks' attempts and its user's requests.

mod actions;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use deepcode_config::plan::{TaskName, TaskSpec, Work};
use deepcode_config::settings::{AgentName, Settings};
use deepcode_merge::slot::{SlotId, SlotKind};
use deepcode_merge::{Branch, Oid, RefName, RepoPath};
use deepcode_types::Usage;

use super::repository::{Change, Quality, Repository};
use super::scenario::{AGENTS, Move, Outcome, Scenario, Shape};
use crate::event::{
    Amendment, Ending, Event, Hold, Millis, RunEvent, RunSpec, SavedWork, StopReason, TaskEvent,
};
use crate::mail::{MailId, Sender};
use crate::rejection::{CheckFailure, Gate};
use crate::request::{self, Request, RequestContext};
use crate::scheduler::{self, Throttle};
use crate::state::{Capacity, Fact, Progress, RunState, Task, TaskId, Thread};
use crate::status::Status;
use crate::{approval, merge_queue, speculation};

pub struct Simulation {
    pub state: RunState,
    pub repo: Repository,
    spec: RunSpec,
    log: Vec<(Millis, String)>,
    now: Millis,
    /// The running tasks, each with the commit that its slot started from.
    slots: BTreeMap<TaskId, Oid>,
    /// When each provider said that it would serve again.
    closed_until: BTreeMap<AgentName, Millis>,
    /// The tasks that have finished their attempt's work, and have it saved.
    finished: BTreeSet<TaskId>,
    pub unchanged: BTreeSet<TaskId>,
    /// The change in each saved commit, and the commit that it was made on.
    changes: BTreeMap<Oid, (Change, Oid)>,
    /// What the user has seen and asked to land.
    approved: BTreeSet<Change>,
    /// The messages that were accepted, and have been neither delivered nor given up.
    pub in_transit: BTreeSet<MailId>,
    merging: bool,
    round_owed: bool,
    check_jobs: usize,
    pub obstructed: bool,
    /// The trees that passed the check as it now is.
    pub passed: BTreeSet<Oid>,
    pub flaked: BTreeSet<Oid>,
}

fn name(index: usize) -> TaskName {
    format!("t{index}").parse().unwrap()
}

pub fn failure(gate: Gate) -> CheckFailure {
    let (command, ending) = ("check".into(), "exit code 1".into());
    CheckFailure { gate, command, ending, unrunnable: false, output: "no".into() }
}

fn task_spec(index: usize, shape: &Shape) -> TaskSpec {
    let needs: BTreeSet<_> =
        shape.needs.iter().filter_map(|need| need.checked_rem(index)).collect();
    let work = if shape.agent.is_some() { Work::Prompt } else { Work::Command };
    let racers = AGENTS.iter().filter(|_| shape.races && shape.agent.is_some());
    TaskSpec {
        needs: needs.into_iter().map(name).collect(),
        agent: shape.agent.map(|agent| agent.parse().unwrap()),
        race: racers.map(|agent| agent.parse().unwrap()).collect(),
        ..TaskSpec::new(name(index), work("work".into()))
    }
}

fn path(file: u8) -> RepoPath {
    RepoPath::new(format!("file{file}"))
}

impl Simulation {
    pub fn play(scenario: &Scenario) -> Self {
        let agents = AGENTS.iter().map(|agent| agent.parse().unwrap());
        let mut settings = Settings::default();
        let Settings { checks, limits, workers, .. } = &mut settings;
        (checks.check, checks.review) = (Some("check".into()), scenario.review);
        checks.speculate = scenario.speculate;
        (limits.jobs, limits.repairs, limits.max_tokens) =
            (scenario.jobs, scenario.repairs, scenario.max_tokens);
        workers.fallback = agents.filter(|_| scenario.fallback).collect();
        let repo = Repository::new(scenario.red_base);
        let branch = |name: &str| serde_json::from_value::<Branch>(name.into()).unwrap();
        let spec = RunSpec {
            standing: Default::default(),
            settings,
            checkout: None,
            base: repo.target,
            target: branch("main"),
            target_tip: repo.target,
            branch: branch("deepcode/run"),
            detached: false,
            local_edits: false,
            head: None,
            shared: false,
            unborn: false,
            source: None,
            has_default_check: false,
        };
        let mut run = Self {
            state: RunState::new("run".parse().unwrap(), spec.clone(), 0),
            repo,
            spec,
            log: Vec::new(),
            now: 0,
            slots: BTreeMap::new(),
            closed_until: BTreeMap::new(),
            finished: BTreeSet::new(),
            unchanged: BTreeSet::new(),
            changes: BTreeMap::new(),
            approved: BTreeSet::new(),
            in_transit: BTreeSet::new(),
            merging: false,
            round_owed: false,
            check_jobs: scenario.check_jobs,
            obstructed: false,
            passed: BTreeSet::new(),
            flaked: BTreeSet::new(),
        };
        let tasks = scenario.tasks.iter().enumerate().map(|(index, shape)| task_spec(index, shape));
        run.record([RunEvent::TasksAdded { tasks: tasks.collect() }]);
        run.learn_capacity();
        run.state.learn(Fact::UntriedBase(run.repo.target, run.repo.target));
        for next in scenario.moves.iter().cloned() {
            run.dispatch();
            run.make(next);
        }
        run
    }

    fn learn_capacity(&mut self) {
        self.state.learn(Fact::Capacity(Capacity { jobs: self.check_jobs, duration: 60_000 }));
    }

    fn is_checking(&self) -> bool {
        self.merging || !self.state.checking.is_empty()
    }

    pub fn record(&mut self, events: impl IntoIterator<Item = impl Into<Event>>) {
        for event in events.into_iter().map(Into::into) {
            self.note(&event);
            self.state.apply(self.now, &event);
            self.log.push((self.now, serde_json::to_string(&event).unwrap()));
        }
    }

    /// Keeps the records that decisions are judged by.
    fn note(&mut self, event: &Event) {
        match event {
            Event::Task { task, event } => {
                let task = self.state.find(task).unwrap();
                match event {
                    TaskEvent::Ended { ending: Ending::Unchanged } if !task.landing.undoing => {
                        self.unchanged.insert(task.id);
                    }
                    TaskEvent::Refused { .. }
                    | TaskEvent::Retried { .. }
                    | TaskEvent::Woken
                    | TaskEvent::Withdrawn => {
                        for task in self.state.entrants(task).chain([task]) {
                            self.finished.remove(&task.id);
                            self.unchanged.remove(&task.id);
                        }
                    }
                    TaskEvent::Mailed { mail } => assert!(self.in_transit.insert(mail.id)),
                    TaskEvent::Delivered { id } | TaskEvent::Undeliverable { id, .. } => {
                        assert!(self.in_transit.remove(id), "{id:?} was settled twice");
                    }
                    _ => {}
                }
            }
            Event::Run(RunEvent::Amended { amendment }) if amendment.check.is_some() => {
                self.passed.clear();
            }
            Event::Run(_) => {}
        }
    }

    /// The state that another process would get from the store.
    pub fn reread(&self) -> RunState {
        let mut state = RunState::new(self.state.id.clone(), self.spec.clone(), 0);
        for (at, stored) in &self.log {
            state.apply(*at, &serde_json::from_str(stored).unwrap());
        }
        state
    }

    /// All of a state, but for the order of its hash maps.
    pub fn describe(&self, s: &RunState) -> String {
        let verdicts: Vec<_> =
            self.repo.ids().map(|id| (s.evidence(id), s.failure_on(id))).collect();
        let indexes = (&s.queued, &s.running, &s.offered, &s.accepted, &s.paused, &s.barred);
        let run = (
            &s.spec,
            &s.settings,
            s.onto,
            s.tip,
            &s.hold,
            s.usage,
            &s.red_base,
            s.checks,
            s.discarded,
        );
        format!("{:?}", (s.tasks(), indexes, run, verdicts))
    }

    pub fn dispatch(&mut self) {
        if !self.is_checking() && !self.state.is_busy() {
            self.record(approval::restore(&self.state));
        }
        while let events @ [_, ..] = &speculation::settle(&self.state)[..] {
            self.record(events.to_vec());
        }
        self.record(request::settle_mail(&self.state, !self.merging));
        self.record(scheduler::divert(&self.state));
        for id in self.slots.keys().copied().collect::<Vec<_>>() {
            if let Some(reason) = self.state.race_is_over(self.state.task(id)) {
                self.slots.remove(&id);
                self.record([self.state.task(id).stopped(reason, false)]);
                return self.dispatch();
            } else if speculation::is_in_vain(self.state.task(id)) {
                self.slots.remove(&id);
                self.record([self.state.task(id).event(TaskEvent::Withdrawn)]);
            }
        }
        while let Some(id) = scheduler::next(&self.state, self.now) {
            let task = self.state.task(id);
            let mut tip = merge_queue::start_point(&self.state, Some(task));
            for (other, _) in speculation::builds_on(&self.state, task) {
                let change = self.state.task(other).change().map(|saved| self.changes[&saved].0);
                tip = self.repo.edit(tip, |tree| tree.extend(change));
            }
            assert!(self.slots.insert(id, tip).is_none(), "{} was started twice", task.name());
            assert!(self.slots.len() <= self.spec.settings.limits.jobs, "the cap was passed");
            if task.thread.progress < Progress::Worked {
                self.assert_needs_are_in(task, tip);
            }
            let sent: Thread = serde_json::from_value(serde_json::json!(task.thread)).unwrap();
            assert_eq!(
                format!("{sent:?}"),
                format!("{:?}", task.thread),
                "an executor gets it whole"
            );
            let opens = task.agent.as_ref().and_then(|agent| self.closed_until.get(agent));
            assert!(opens.is_none_or(|&at| at <= self.now), "a retry time was not honoured");
            assert!(
                task.spending.repairs_used <= self.spec.settings.limits.repairs,
                "too many repairs"
            );
            let prepared = TaskEvent::Prepared {
                slot: SlotId { kind: SlotKind::Task, number: 1 },
                parent: tip,
                tree: tip,
                carried: task.thread.work.is_some(),
                conflicts: task.thread.repairing().into(),
            };
            self.record([scheduler::start(&self.state, id).0, vec![task.event(prepared)]].concat());
        }
    }

    pub fn assert_needs_are_in(&self, task: &Task, commit: Oid) {
        for need in task.spec.needs.iter().map(|need| self.state.find(need).unwrap()) {
            let is_met = self.repo.holds(commit, need.id) || self.changed_nothing(need);
            assert!(is_met, "{} went ahead without {}: {:?}", task.name(), need.name(), need.phase);
        }
    }

    pub fn changed_nothing(&self, task: &Task) -> bool {
        [Some(task.id), task.race.winner].iter().flatten().any(|id| self.unchanged.contains(id))
    }

    fn make(&mut self, next: Move) {
        let count = self.state.planned().count();
        let (task, amendment) = (|index| name(index % count), Amendment::default());
        match next {
            Move::Work(index, outcome) => {
                if let Some(&id) = self.slots.keys().cycle().nth(index) {
                    self.work(id, outcome);
                }
            }
            Move::Merge(steps) => self.merge(steps),
            Move::Verdict { check, flaky } => self.give_verdict(check, flaky),
            Move::Wait { seconds } => self.now += seconds * 1000,
            Move::Stop(index) => {
                self.ask(Request::Stop { task: Some(task(index)) });
                let id = self.state.find(&task(index)).unwrap().id;
                if self.slots.remove(&id).is_some() {
                    self.record([self.state.task(id).stopped(StopReason::ByUser, false)]);
                }
            }
            Move::Retry(index) => self.retry(vec![task(index)]),
            Move::Undo(index) => self.ask(Request::Undo { task: index.map(task), amendment }),
            Move::Resume { new_check } => {
                let check = new_check.then(|| format!("check {}", self.log.len()));
                let amendment = Amendment { check, lasting: true, ..amendment };
                self.ask(Request::Resume { amendment });
            }
            Move::Land(index) => self.land(Vec::from_iter(index.map(task))),
            Move::Drop(index) => self.ask(Request::Drop { tasks: vec![task(index)] }),
            Move::Send(index, mode) => {
                let (to, text) = (Some(task(index)), "more".into());
                self.ask(Request::Send { from: Sender::Parent, to, mode, text });
            }
            Move::Spawn(index, ref shape) => {
                self.ask(Request::Spawn { tasks: vec![task_spec(index.min(count), shape)] });
            }
            Move::Crash => {
                (self.state, self.merging) = (self.reread(), false);
                self.slots.clear();
                let halted = RunEvent::Halted { reason: StopReason::CoordinatorGone };
                self.record(self.state.is_busy().then_some(halted));
                self.record([RunEvent::TakenOver]);
                self.learn_capacity();
                self.round_owed = true;
            }
            Move::UserCommits => {
                let serial = self.log.len();
                let change = Change { task: None, serial, file: None, quality: Quality::Sound };
                self.repo.target = self.repo.edit(self.repo.target, |tree| tree.extend([change]));
            }
            Move::Obstruct(obstructed) => self.obstructed = obstructed,
        }
    }

    /// The user has read the work of these tasks and of all that they need; with none, of every task.
    fn land(&mut self, tasks: Vec<TaskName>) {
        let is_named = |task: &&Task| tasks.is_empty() || tasks.contains(task.name());
        let mut read: Vec<_> = self.state.planned().filter(is_named).collect();
        while let Some(task) = read.pop() {
            self.approved.extend(task.change().map(|saved| self.changes[&saved].0));
            read.extend(task.spec.needs.iter().filter_map(|need| self.state.find(need)));
        }
        self.ask(Request::Land { tasks, seen: None, amendment: Amendment::default() });
    }

    fn retry(&mut self, tasks: Vec<TaskName>) {
        let amendment = Amendment::default();
        self.ask(Request::Retry { tasks, agent: None, extra: None, amendment });
    }

    fn ask(&mut self, request: Request) {
        let rebuilds = request.may_unwind() || matches!(request, Request::Land { .. });
        // The dispatcher leaves these unanswered while the queue is using the run branch.
        let is_in_use =
            self.merging && self.state.holds_work() || merge_queue::is_landing(&self.state);
        if !(rebuilds && is_in_use) {
            let busy = self.is_checking() || self.state.is_busy();
            self.round_owed = true;
            let now = RequestContext { busy, ..RequestContext::default() };
            self.record(request::decide(&self.state, &request, now).unwrap_or_default());
        }
    }

    /// Takes a running task through its turn, or else through its own check.
    pub fn work(&mut self, id: TaskId, outcome: Outcome) {
        let task = self.state.task(id).clone();
        let ended = |ending| vec![speculation::conclude(&task, TaskEvent::Ended { ending })];
        let has_worked = task.thread.progress >= Progress::Worked;
        assert!(has_worked || !self.finished.contains(&id), "finished work was paid for twice");
        let over_budget = scheduler::must_stop(&self.state, &task);
        let events = match (outcome, task.agent.clone(), over_budget) {
            _ if has_worked && task.thread.work.is_none() => ended(Ending::Unchanged),
            (Outcome::FailsOwnCheck, ..) if has_worked => {
                vec![speculation::conclude(
                    &task,
                    TaskEvent::Refused { fault: failure(Gate::TaskCheck).into() },
                )]
            }
            _ if has_worked => {
                vec![task.event(TaskEvent::Offered { message: task.thread.message(&task.spec) })]
            }
            (.., Some((reason, resumable))) => vec![task.stopped(reason, resumable)],
            (Outcome::Writes { file, quality }, ..) => {
                let change = Change {
                    task: task.race.racing_for.or(Some(id)),
                    serial: self.log.len(),
                    file: Some(file),
                    quality,
                };
                return self.finish_turn(&task, Some(change));
            }
            (Outcome::Nothing, ..) => return self.finish_turn(&task, None),
            (Outcome::Throttled { retry_after, out_of_quota }, Some(agent), _) => {
                let retry_after = retry_after.map(Duration::from_secs);
                return self.throttle(&task, agent, retry_after, out_of_quota);
            }
            (Outcome::LoginFails, Some(agent), _) => {
                let bar = RunEvent::Barred { agent, reason: "401".into(), out_of_quota: false };
                vec![bar.into(), task.stopped(StopReason::Trouble("401".into()), true)]
            }
            (Outcome::FailsOwnCheck, ..) => return,
            _ => ended(Ending::Failed { reason: "exit code 1".into(), cause: None }),
        };
        self.slots.remove(&id);
        self.round_owed |= self.slots.is_empty();
        self.record(events);
    }

    fn throttle(&mut self, task: &Task, agent: AgentName, wait: Option<Duration>, quota: bool) {
        let throttle = Throttle { retry_after: wait, out_of_quota: quota, reason: "429".into() };
        self.slots.remove(&task.id);
        self.record(scheduler::throttled(&self.state, task, throttle, self.now));
        assert_eq!(self.state.task(task.id).spending.repairs_used, task.spending.repairs_used);
        // An agent that was given up on is asked again only at the user's word.
        if let Some(wait) = wait.filter(|_| !self.state.barred.contains_key(&agent)) {
            let until = self.closed_until.entry(agent).or_default();
            *until = (self.now + wait.as_millis() as Millis).max(*until);
        }
    }

    fn finish_turn(&mut self, task: &Task, change: Option<Change>) {
        let parent = self.slots[&task.id];
        let work = change.map(|change| SavedWork {
            name: RefName::saved(&["run", task.name().as_str()]),
            commit: self.repo.edit(parent, |tree| tree.extend([change])),
            file_count: 1,
            lines: None,
            files: change.file.map(path).into_iter().collect(),
        });
        self.changes
            .extend(work.as_ref().zip(change).map(|(work, it)| (work.commit, (it, parent))));
        self.record(
            task.waiting_mail().map(|mail| task.event(TaskEvent::Delivered { id: mail.id })),
        );
        let usage = Usage { input_tokens: 100, cost_usd: Some(0.013), ..Usage::default() };
        let spent = task.agent.as_ref().map(|_| TaskEvent::Spent { usage });
        let answered = TaskEvent::Answered { answer: Some("done".into()), output: None };
        let saved = TaskEvent::Saved {
            work,
            message: None,
            withheld: vec![],
            side: vec![],
            conflicts: vec![],
        };
        let events = spent.into_iter().chain([answered, TaskEvent::Worked, saved]);
        self.record(events.map(|event| task.event(event)));
        self.finished.insert(task.id);
    }

    /// Lets the run go on with no more trouble, until its coordinator would exit.
    pub fn drain(&mut self) {
        for _ in 0..1000 {
            self.dispatch();
            if let Some(&id) = self.slots.keys().next() {
                self.work(id, Outcome::Writes { file: 10 + id.0 as u8, quality: Quality::Sound });
            }
            self.give_verdict(0, false);
            self.merge(usize::MAX);
            let events = self.log.len();
            self.dispatch();
            if self.log.len() == events
                && !self.is_checking()
                && !self.state.is_busy()
                && !self.round_owed
                && merge_queue::next(&self.state, self.now).is_empty()
            {
                return;
            }
            self.now += 60_000;
        }
        panic!("the run never ends: {:#?}", self.state.tasks());
    }

    /// Does what the closing table advises: clears the way, resumes, and retries what is left.
    pub fn put_everything_right(&mut self) {
        (self.obstructed, self.repo.red_base) = (false, false);
        let (check, max_tokens) = (Some("fixed".into()), Some(u64::MAX));
        let amendment = Amendment { check, max_tokens, lasting: true, ..Amendment::default() };
        self.make(Move::Crash);
        self.ask(Request::Resume { amendment });
        for _ in 0..12 {
            self.drain();
            self.land(Vec::new());
            self.drain();
            assert!(!self.state.tasks().iter().any(Task::is_resumable), "resume left a task");
            let is_left = |task: &&Task| {
                let status = self.state.status(task, false);
                !status.is_success()
                    && (status != Status::Held || self.state.hold != Some(Hold::Review))
            };
            let left = self.state.planned().filter(is_left).map(|task| task.name().clone());
            self.retry(left.collect());
        }
    }
}
