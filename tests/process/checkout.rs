//! A program that works in the checkout itself, beside a git folder that is closed to it.

use std::fs;

use crate::scratch::Scratch;

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}

fn in_checkout() -> Scratch {
    let mut scratch = Scratch::new();
    (scratch.exec_env.dir, scratch.exec_env.checkout) = (scratch.path("checkout"), None);
    scratch
        .exec_env
        .protected
        .extend(["checkout/.git", "checkout/deepcode.toml"].map(|it| scratch.path(it)));
    scratch.write("checkout/.git/config", "kept");
    scratch.write("checkout/old", "one\n");
    scratch
}

#[tokio::test]
async fn a_checkout_takes_new_entries_beside_its_git_folder() {
    let script = r#"
        echo new >new && sed -i s/one/two/ old && mv old older
        mkdir -p build/deep && printf '#!/bin/sh\necho ran\n' >build/deep/tool
        install -m 755 build/deep/tool build/tool && ln build/tool hard && ln -s build/tool soft
        tar cf all.tar build && rm -r build && tar xf all.tar
        echo draft >$TMPDIR/draft && mv $TMPDIR/draft draft && mv all.tar $TMPDIR
        mv build/ moved/ && mv moved build && (echo late >>/dev/stderr) 2>>new
        if mv older missing/ || cp older missing/ || (echo x >new/); then exit 1; fi 2>/dev/null
        ./hard && ./soft && cat new older draft && ls
    "#;
    let listing = "build\ndraft\nhard\nnew\nolder\nsoft\n";
    assert_eq!(
        in_checkout().sh(script).await,
        format!("ran\nran\nnew\nlate\ntwo\ndraft\n{listing}")
    );
}

#[tokio::test]
async fn no_new_entry_is_a_way_to_what_is_closed() {
    let mut scratch = in_checkout();
    scratch.exec_env.readable.push(scratch.write("home/.bashrc", "kept"));
    scratch
        .refuses(&[
            "echo x >.git/config",
            "echo x >deepcode.toml",
            "mkdir .git/hooks",
            "ln -s .git a; echo x >a/config",
            "ln -s .git/config b; echo x >b",
            "ln -s $ROOT/home/.bashrc c; echo x >>c",
            "ln -s old deepcode.toml",
            "ln .git/config d",
            "ln $ROOT/home/.bashrc e",
            "ln -L c f",
            "mv old deepcode.toml",
            "mv old .git/config",
            "mv old $ROOT/home/.bashrc",
            "mv .git g",
            "mv ../checkout $TMPDIR/h",
            "rm -r .git",
        ])
        .await;
    assert_eq!(["checkout/.git/config", "home/.bashrc"].map(|it| read(&scratch, it)), ["kept"; 2]);
}
