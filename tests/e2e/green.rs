//! Green means green: what a task cannot do to the check, and what it cannot land by itself.

mod answers;
mod base_tests;
mod check;
mod contents;
mod reviewer;

use crate::support::World;

/// A project with two functions, and a script that tests them and that deepcode finds by itself.
fn calculator() -> World {
    let world = World::new();
    world.commit(
        r#"printf 'add() { echo $(($1 + $2)); }\nmul() { echo $(($1 * $2)); }\n' >calc.sh
           printf 'set -e\nsignal tested\n. ./calc.sh\n[ $(add 2 3) = 5 ]\n[ $(mul 2 3) = 6 ]\n' >test.sh"#,
    );
    world
}

const BREAK_ADD: &str = "sed -i 's/ + / - /' calc.sh";
const DROP_TEST: &str = "sed -i /add/d test.sh";

/// Defines the agents `a` and `b`, which run these scripts with their prompt in the file `$prompt`.
fn with_agents(world: &World, scripts: [&str; 2]) {
    for (name, script) in ["a", "b"].into_iter().zip(scripts) {
        let start = format!(
            "prompt=$TMPDIR/prompt; cat >$prompt\n{{ signal {name} && cp $prompt $SIGNALS/{name}-$(wc -l <$SIGNALS/{name}); }} 2>/dev/null"
        );
        world.install(name, &format!("#!/bin/sh\n{start}\n{script}\n"));
    }
    world.configure("agent = 'a'\nagents.a.command = ['a']\nagents.b.command = ['b']");
}

/// What one of those agents was told in one of its turns, unless it could only read.
fn told(world: &World, agent: &str, turn: usize) -> String {
    world.signals(&format!("{agent}-{turn}")).join("\n")
}
