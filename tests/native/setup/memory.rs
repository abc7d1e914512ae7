use serde_json::{Value, json};

use super::{script, work};
use crate::model::{NOTHING_NEEDED, QUESTION};
use crate::rig::assert_has;
use crate::server::{Server, bash, calls, text};
use crate::support::World;
use crate::tasks::MODEL;

fn memory(action: &str, name: &str, text: &str) -> (&'static str, Value) {
    ("memory", json!({ "action": action, "name": name, "text": text }))
}

fn notes(world: &World) -> String {
    world.sh("cd .git/deepcode/memory/notes && grep -r . | sort")
}

#[test]
fn five_writers_lose_nothing_and_a_later_task_gets_the_index() {
    let mut world = World::new();
    let server = Server::answering(|body| {
        let Some(n) = (0..5).find(|n| body.contains(&format!("WRITER-{n}"))) else {
            return text("?");
        };
        let own = (0..10).map(|it| memory("write", &format!("n{n}-{it}"), "Summary.\nDETAIL"));
        let all: Vec<_> = own.chain([memory("write", "shared", &format!("by {n}"))]).collect();
        if body.contains("Saved.") { text(NOTHING_NEEDED) } else { calls(&all) }
    });
    script(&mut world, []);
    world.set("OPENAI_BASE_URL", server.url());
    let tasks: Vec<_> = (0..5).map(|n| format!("WRITER-{n}")).collect();
    world.swarm(json!({ "agent": "native", "model": MODEL, "tasks": tasks })).exits(0);
    assert_eq!(notes(&world).lines().count(), 101);
    assert_eq!(
        server
            .bodies()
            .iter()
            .filter(|it| it.contains("not as you last read it") && !it.contains(QUESTION))
            .count(),
        4
    );

    let server =
        script(&mut world, [calls(&[memory("read", "n4-9", ""), memory("write", "../x", "x")])]);
    work(&world, json!({})).exits(0);
    assert!(
        server.bodies()[0].contains("- n4-9: Summary.") && !server.bodies()[0].contains("DETAIL")
    );
    assert_eq!(server.results(1)[0], "Summary.\nDETAIL");
    assert_has(&server.results(1)[1], "Not run");
}

fn with_duplicates() -> (World, Server) {
    let mut world = World::new();
    world.run(&["dream"]).exits(0).says("no notes");
    let _writer = script(
        &mut world,
        [calls(&[memory("write", "a", "use make"), memory("write", "b", "run make")])],
    );
    work(&world, json!({})).exits(0);
    let reads = calls(&[memory("read", "a", ""), memory("read", "b", ""), bash("true")]);
    let server = script(
        &mut world,
        [reads, calls(&[memory("write", "a", "make"), memory("delete", "b", "")])],
    );
    (world, server)
}

#[test]
fn a_dream_has_only_the_memory_and_can_be_taken_back() {
    let (world, server) = with_duplicates();
    world.run(&["dream", "-m", MODEL]).exits(0);
    assert_eq!(server.tools(0), ["memory"]);
    assert_has(&server.results(1)[2], "There is no tool named");
    assert_eq!(notes(&world), "a.md:make");
    world.run(&["dream", "--restore"]).exits(0);
    assert_eq!(notes(&world), "a.md:use make\nb.md:run make");
    world.run(&["dream", "--restore"]).exits(0);
    assert_eq!(notes(&world), "a.md:make");
}

#[test]
fn a_dream_can_be_scheduled() {
    let (world, _server) = with_duplicates();
    let program = env!("CARGO_BIN_EXE_deepcode");
    world.sh(&format!(
        "'{program}' dream --plan -m {MODEL} | '{program}' schedule add dream --every 24h -"
    ));
    world.run(&["schedule", "run", "dream"]).exits(0);
    assert_eq!(notes(&world), "a.md:make");
}
