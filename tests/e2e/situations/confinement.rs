//! What a task cannot do: write elsewhere, or start a swarm.

use serde_json::json;

use crate::support::{World, task};

#[test]
fn the_checkout_and_other_slots_cannot_be_written() {
    let mut world = World::new();
    // As for a checkout that was cloned into the temporary folder.
    world.set("TMPDIR", world.root.clone());
    let intrude = format!(
        "pause; for dir in {} $(cat $SIGNALS/slot); do
             echo x >>$dir/README || touch $dir/new || rm $dir/README || echo refused >>a
         done; signal tried",
        world.repo.display()
    );
    let wait = "pwd >$SIGNALS/slot; pause; await tried";
    let ran = world.side_by_side(2, json!([task("a", &intrude), task("b", wait)]));
    ran.exits(0).ends("a=landed b=unchanged");
    assert_eq!(world.sh("cat README a"), "hello\nrefused\nrefused");
    world.assert_clean();
}

#[test]
fn a_task_cannot_start_a_swarm_on_its_own_repository_but_can_on_a_scratch_one() {
    let world = World::new();
    let script = format!(
        "for place in . {}; do for how in env \"env -i PATH=$PATH\"; do
             $how deepcode -C $place swarm --command 'touch nested'; echo $? >>codes
         done; done
         slot=$PWD; export HOME=$TMPDIR; cd; git init -q scratch; cd scratch
         git config user.name T; git config user.email t@example.com; git commit -qm 0 --allow-empty
         deepcode swarm --command 'echo worked >f' && cp f $slot/scratch",
        world.repo.display()
    );
    world.solo(&script).exits(0).ends("a=landed");
    assert_eq!(
        world.sh("ls | xargs; cat codes scratch | xargs"),
        "README codes scratch\n2 2 2 2 worked"
    );
    assert_eq!(world.json(&["runs"]).json().as_array().unwrap().len(), 1);
}
