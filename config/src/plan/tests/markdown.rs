use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[track_caller]
fn assert_prompts(text: &str, expected: &[&str]) {
    assert_eq!(own_texts(&tasks("p.md", text)), expected, "{text}");
}

#[test]
fn an_item_keeps_all_that_belongs_to_it() {
    assert_prompts(
        include_str!("../../../../fixtures/plans/plan.md"),
        &[
            "Expose `archived` in the REST API.\nA request looks like this:\n\n```http\nPATCH /projects/7\n\
             {\"archived\": true}\n```\n\n- [ ] Refuse it for projects with open invoices.",
            "Translate the new label: «Archivé», アーカイブ済み.",
        ],
    );
    assert_prompts("10. a *b* &amp; \\_c\n    d\nlazy\n11) e", &["a *b* &amp; \\_c\nd\nlazy", "e"]);
    assert_prompts("-\ta  \n\t- b\n\t\t- c\n", &["a\n- b\n\t- c"]);
    assert_prompts("- a\n  ```make\n  x: \n  \ty\n  ```\n", &["a\n```make\nx: \n\ty\n```"]);
    assert_prompts("-\n  a\n  b\n-\n", &["a\nb"]);
}

#[test]
fn boxes() {
    assert_prompts("* [X] a\n* [] b\n* [x](url) c\n* [ x] d\n* []byte", &["b"]);
    assert_prompts("* [x](url) c\n* []byte", &["[x](url) c", "[]byte"]);
    assert_prompts("- [ ] a\n  - [x] b\n  - [ ] c", &["a\n- [x] b\n- [ ] c"]);
    assert_prompts(
        "- [x] a\n  - note\n    - [ ] b\n      - c\n  - [x] d\n\t- [ ] é\n- e",
        &["b\n- c", "é"],
    );
    assert_refused(load_file("p.md", "- a\n- [-] b"), &["p.md:2: this box is neither"]);
    assert_refused(load_file("p.md", "- a\n- [ ]\n"), &["p.md:2: the prompt is empty"]);
    assert_refused(load_file("p.md", "- [x] a\n  - note\n- [x] b"), &["all are ticked"]);
}

#[test]
fn where_there_are_boxes_only_they_are_tasks() {
    let Plan { tasks, notes, .. } = load_file("p.md", "- a\n  - [ ] b\n- [ ] c").unwrap();
    assert_eq!(own_texts(&tasks), ["b", "c"]);
    assert_has(texts(&tasks)[0], &["- a"], &[]);
    assert_has(&notes.join("\n"), &["have no box are not tasks (1)"], &[]);
    assert_refused(load_file("p.md", "- [x] a\n- b"), &["all are ticked", "have no box"]);
}

#[test]
fn code_comments_and_quotes_hold_no_tasks() {
    assert_prompts(
        "```\n- [ ] a\n```\n<!--\n- [ ] b\n\n- c\n-->\n\n    - d\n\n> - e\n\n- f\n\n---\n* * *",
        &["f"],
    );
}

#[test]
fn nothing_that_looks_like_a_task_or_setting_is_dropped() {
    for stray in [
        "> - [ ] b",
        "-[ ] b",
        "[ ] b",
        "text\n\n    - [ ] b",
        "<details>\n- [ ] b",
        "```\n- [ ] b",
        "<!--\n- [ ] b",
    ] {
        assert_refused(load_file("p.md", format!("- a\n\n{stray}\n")), &["would not be run"]);
    }
    assert_refused(load_file("p.md", "- [ ] a\n-\u{a0}[ ] b"), &["p.md:2:", "no-break space"]);
    assert_refused(load_file("p.md", "- [x] a\n-[ ] b\n- c"), &["p.md:2: this unticked box"]);
    assert_refused(
        load_file("p.md", "# T\n---\ncheck: make\n---\n- a"),
        &["p.md:3: the setting `check`"],
    );
    assert_refused(load_file("p.md", "---\ncheck: make\n\n- a"), &["p.md:2: the setting `check`"]);
    assert_refused(load_file("p.md", "---\n- a\n---\n- b"), &["p.md:2: expected settings"]);
    assert_refused(
        load_file("p.md", "---\njobs: 2\nchek: x\n---\n- a"),
        &["p.md:3: unknown key", "`check`"],
    );
}

#[test]
fn blocks_are_counted_before_they_are_parsed() {
    assert_refused(load_file("p.md", "- ".repeat(200_001)), &["more than 200,000 list items"]);
}

const PIECES: &[&str] = &[
    "\n", "\n", "\n", "\n- ", "\n- [x] ", "\n1. ", " ", "  ", "\t", "- ", "é", "> ", "---", "#",
    "[x] ", ": ", "\u{a0}", "<b>",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn an_unticked_box_is_run_or_refused(
        before in prop::collection::vec(prop::sample::select(PIECES), 0..12),
        indent in "[ \t]{0,3}",
        after in prop::collection::vec(prop::sample::select(PIECES), 0..8),
    ) {
        let text = format!("Plan\n\n{}\n{indent}- [ ] needle{}", before.concat(), after.concat());
        if let Ok(contents) = Format::Markdown.read(&text, "p.md", &Origin::default()) {
            let holders = contents.drafts.iter().filter(|draft| draft.spec.work.text().contains("needle"));
            prop_assert_eq!(holders.count(), 1, "{:?}", text);
        }
    }
}
