//! One table of tests for both levels of the sandbox, as root and as an ordinary user.
//!
//! But for those in `machines`, they need root and a network of their own, which `.ci/sandbox` gives them.

use crate::support::{Ran, World};

/// Runs each test on each kind of machine.
macro_rules! on_every_machine {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            on_every_machine!(@ $test: full_as_root, full_as_user, full_without_landlock,
                basic_as_root, basic_as_user, basic_in_a_container);
        }
    )*};
    (@ $test:ident: $($machine:ident),*) => {$(
        #[test]
        #[ignore = "needs root and a network of its own: run .ci/sandbox"]
        fn $machine() {
            super::$test(crate::sandbox::Machine::called(stringify!($machine)));
        }
    )*};
}

mod commands;
mod files;
mod internet;
mod machines;
mod network;
mod sockets;

pub struct Machine {
    pub world: World,
    pub is_full: bool,
}

impl Machine {
    fn called(name: &str) -> Self {
        internet::start();
        let mut world = if name.ends_with("root") { World::new() } else { World::unprivileged() };
        let is_full = name.starts_with("full");
        world.refused_calls.extend((!is_full).then_some(libc::SYS_unshare));
        world.refused_calls.extend(name.ends_with("container").then_some(libc::SYS_pidfd_getfd));
        world
            .refused_calls
            .extend(name.ends_with("landlock").then_some(libc::SYS_landlock_create_ruleset));
        Self { world, is_full }
    }

    /// Runs a task in which every command must succeed.
    #[track_caller]
    fn works(&self, script: &str) -> Ran {
        let root = self.world.root.display();
        self.world.solo(&format!("set -e; ROOT={root}; no() {{ if \"$@\"; then echo passed: \"$@\"; exit 9; fi; }}\n{script}")).exits(0)
    }
}

/// The commands that the JSON offers, less `deepcode allow`.
fn remedies(ran: &Ran) -> Vec<String> {
    let refused = ran.json()["refused"].as_array().unwrap().clone();
    let commands = refused.iter().filter_map(|entry| entry["allow"].as_str());
    commands.map(|command| command.strip_prefix("deepcode allow ").unwrap().into()).collect()
}
