//! What a run leaves on record: commit messages, transcripts, causes, and what is at work.

use serde_json::json;

use crate::support::{World, eventually, task};

#[test]
fn a_commit_has_the_first_subject_and_every_body_and_trailer() {
    let world = World::new();
    let work = "touch a; git add a; git commit -qs -m 'feat!: add a' -m 'It was missing.'
                echo x >a; git commit -qa -m 'fix typo' -m 'Refs: 7'";
    world.solo(work).exits(0);
    let message = world.sh("git log -1 --format=%B | grep -v ^Deepcode-Run");
    let expected = "feat!: add a\n\nIt was missing.\n\nfix typo\n\n\
                    Signed-off-by: Test <test@example.com>\nRefs: 7\nDeepcode-Task: a";
    assert_eq!(message, expected);
}

#[test]
fn the_commits_of_a_later_attempt_add_to_the_message() {
    let world = World::new();
    let work =
        "touch $DEEPCODE_ATTEMPT; git add .; git commit -qm \"step $DEEPCODE_ATTEMPT\"; test -e 2";
    world.solo(work).exits(1);
    world.json(&["retry", "a"]).exits(0);
    assert_eq!(world.sh("git log -1 --format=%B | head -3"), "step 1\n\nstep 2");
}

#[test]
fn a_failure_is_shown_with_the_end_of_its_output() {
    let fails = "seq 500; echo error: the cause >&2; echo cleaning up; echo done; exit 1";
    for flags in [&["--command", fails][..], &["--command", "true", "--setup", fails]] {
        let summary = World::new().run(&[&["swarm"], flags].concat()).exits(1).stdout;
        let shown = ["| 500", "| error: the cause", "| done"].map(|line| summary.contains(line));
        assert!(shown == [true; 3] && !summary.contains("| 400"), "{summary}");
    }
}

#[test]
fn output_past_the_limit_can_be_followed_and_outlasts_a_kill_with_its_cut_marked() {
    let world = World::new();
    let flood = "seq 1000000; echo first end; await more; seq 20000; echo second end; await never";
    let swarm = world.start_swarm(json!([task("a", flood)]));
    world.await_state("a", "running");
    let follower = world.start(&["logs", "a", "-f"]);
    eventually("the first end is shown", || follower.stdout().contains("\nfirst end"));
    world.signal("more");
    eventually("the second end is shown", || follower.stdout().contains("\nsecond end"));
    swarm.kill();
    let stored = world.run(&["logs", "a"]).says("\nsecond end").stdout;
    assert_eq!(stored.matches("were left out").count(), 1);
    assert!(stored.len() < 3 << 20);
    for shown in [follower.wait().stdout, stored] {
        // A cut can fall inside a line, so the lines next to a mark are not judged.
        for piece in shown.split("first end").next().unwrap().split("were left out") {
            let numbers: Vec<u32> = piece.lines().filter_map(|line| line.parse().ok()).collect();
            let inner = numbers.get(1..numbers.len().saturating_sub(1)).unwrap_or_default();
            assert!(inner.windows(2).all(|pair| pair[0] + 1 == pair[1]), "a cut is not marked");
        }
    }
}

#[test]
fn status_shows_an_older_run_that_is_still_at_work() {
    let world = World::new();
    let older = world.json(&["spawn", "slow", "--command", "await go", "--check", "true"]).run_id();
    world.await_state("slow", "running");
    world.run(&["spawn", "quick", "--command", "touch quick"]).exits(0);
    world.run(&["wait", "quick"]).exits(0);
    world.run(&["status"]).says("finished: 1 landed").says("running: 1 running").says("slow");
    let ran = world.json(&["status"]).ends("quick=landed slow=running");
    assert_eq!([&ran.json()["state"], &ran.task("slow")["in_run"]], ["running", &older]);

    // A swarm's document keeps its own tasks.
    world.solo("touch a").exits(0);
    assert_eq!(world.json(&["status"]).ends("a=landed").json()["also_running"][0]["run"], older);
    world.run(&["stop"]).says(&format!("deepcode stop {older}"));
    world.signal("go");
    world.run(&["wait", "slow"]).exits(0);
    assert_eq!(world.json(&["status"]).json()["also_running"], json!([]));
}
