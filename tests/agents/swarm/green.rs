//! Agents that are stuck, and agents that review.

use serde_json::json;

use super::{Team, assert_responses, job, other, prompt, with};
use crate::model::{QUESTION, Step, run, say};
use crate::user::Agent;

for_both_agents!(
    a_question_fails_the_task_and_send_answers_it,
    a_reviewer_cannot_write_sends_work_back_and_is_paid_for,
);

fn a_question_fails_the_task_and_send_answers_it(agent: Agent) {
    let team = Team::new();
    team.model().on(&prompt("a"), [say("Which database?")]);
    team.model().on(QUESTION, [say("BLOCKED: I have to know.")]);
    team.model().on("Use Postgres", [run("echo postgres >db"), say("Done.")]);
    let plan = json!([job("a", agent), {"name": "b", "command": "cp db b", "needs": "a"}]);
    team.world.swarm(plan).exits(1).ends("a=failed b=skipped");
    team.assert_remembers("a", "Which database?");
    team.world.run(&["status"]).says("Which database?").says("deepcode send a");
    team.world.run(&["send", "a", "Use Postgres"]).exits(0);
    team.world.await_state("b", "landed");
    team.assert_file("b", "postgres");
}

fn a_reviewer_cannot_write_sends_work_back_and_is_paid_for(agent: Agent) {
    let (team, reviewer) = (Team::new(), other(agent));
    let give = |verdict: &str, comments: &str| {
        let answer = json!({"verdict": verdict, "comments": comments});
        reviewer
            .pick(Step::Call("StructuredOutput".into(), answer.clone()), say(answer.to_string()))
    };
    team.model().on(&prompt("a"), [run("echo one >work"), say("Done.")]);
    team.model().on("sent back by its reviewer", [run("echo two >work"), say("Done.")]);
    team.model().on("> +one", [run("touch mine"), give("revise", "Make it two.")]);
    team.model().on("> +two", [give("approve", "Fine.")]);
    let ran =
        team.world.swarm(json!([with(job("a", agent), "reviewer", reviewer.name())])).exits(0);
    team.assert_file("work", "two");
    team.world.run(&["logs", "a"]).says("cannot touch").says("Make it two.");
    assert_responses(&ran, "a", 7);
}
