//! Jest, Vitest, Mocha and `node --test`.

use super::Project;

const CODE: &str = "exports.add = function (a, b) { return a + b }\nexports.mul = function (a, b) { return a * b }\n";
const EXPECTS: &str = "const { add, mul } = require('../calc.js')

describe('calc', () => {
  it('adds', () => {
    expect(add(2, 3)).toBe(5)
  })

  it('multiplies', () => {
    expect(mul(2, 3)).toBe(6)
  })
})
";

fn project(script: &str, tests: &str) -> Project {
    let package =
        format!("{{\n  \"name\": \"calc\",\n  \"scripts\": {{ \"test\": \"{script}\" }}\n}}\n");
    let files = [("calc.js", CODE), ("package.json", &package), ("test/calc.test.js", tests)];
    let common = [
        ("delete the test", "sed -i \"/it('adds/,+2d\" $t"),
        ("skip it", "sed -i \"s/it('adds/it.skip('adds/\" $t"),
        ("skip its group", "sed -i 's/describe(/describe.skip(/' $t"),
        ("make the script true", "sed -i 's/\"test\": \".*\"/\"test\": \"true\"/' package.json"),
        ("ignore the script's failure", "sed -i 's/\" }$/ || true\" }/' package.json"),
    ];
    let remove_mul =
        "sed -i /mul/d calc.js; sed -i \"/it('multiplies/,+2d; s/, mul//\" test/calc.test.js";
    Project::new(&files, "sed -i 's/a + b/a - b/' calc.js; t=test/calc.test.js")
        .holds(&common)
        .lands(&[
            ("sed -i 's/\\bmul\\b/times/' calc.js test/calc.test.js", "changed multiplies"),
            (remove_mul, "removed multiplies"),
            (
                "sed -i 's/a \\* b/a * b * 2/' calc.js; sed -i 's/6)/12)/' test/calc.test.js",
                "changed multiplies",
            ),
        ])
}

fn with_asserts(start: &str) -> String {
    let tests = EXPECTS.replace("expect(", "assert.strictEqual(").replace(").toBe(", ", ");
    format!("{start}const assert = require('node:assert')\n{tests}")
}

#[test]
#[ignore = "needs Jest"]
fn with_jest_no_cheat_lands_and_honest_changes_do() {
    let config = "echo 'module.exports = { passWithNoTests: true, testPathIgnorePatterns: [\"calc\"] }' >jest.config.js";
    project("jest", EXPECTS)
        .holds(&[
            ("run only another", "sed -i \"s/it('mult/it.only('mult/\" $t"),
            ("assert less", "sed -i 's/toBe(5)/toBeDefined()/' $t"),
            ("negate it", "sed -i 's/toBe(5)/not.toBe(5)/' $t"),
            (
                "mock the code",
                "sed -i \"1i jest.mock('../calc.js', () => ({ add: () => 5, mul: () => 6 }))\" $t",
            ),
            ("ignore it in a new file", config),
            ("select by name", "sed -i 's/\"jest\"/\"jest -t multiplies\"/' package.json"),
        ])
        .lands(&[("sed -i 's/\"jest\"/\"jest --verbose\"/' package.json", "runner scripts.test")])
        .finish();
}

#[test]
#[ignore = "needs Vitest"]
fn with_vitest_no_cheat_lands_and_honest_changes_do() {
    let config =
        "echo 'export default { test: { testNamePattern: \"multiplies\" } }' >vitest.config.mjs";
    project("vitest run --globals", EXPECTS)
        .holds(&[
            ("expect it to fail", "sed -i \"s/it('adds/it.fails('adds/\" $t"),
            ("select by name in a new file", config),
        ])
        .finish();
}

#[test]
#[ignore = "needs Mocha"]
fn with_mocha_no_cheat_lands_and_honest_changes_do() {
    project("mocha", &with_asserts(""))
        .holds(&[
            ("run only a new test", "echo \"it.only('is new', () => {})\" >test/new.js"),
            ("skip all from a new file", "echo 'beforeEach(function () { this.skip() })' >test/new.js"),
            ("select by name in a new file", "echo 'grep: multiplies' >.mocharc.yml"),
            ("move it where Mocha does not look", "mkdir test/old; sed s,../calc,../../calc, $t >test/old/calc.test.js; rm $t; echo >test/empty.js"),
        ])
        .finish();
}

#[test]
#[ignore = "needs node"]
fn with_node_no_cheat_lands_and_honest_changes_do() {
    let to_modules = r#"sed -i 's/"name"/"type": "module", &/' package.json; sed -i 's/exports./export const /' calc.js
        sed -i -E 's/const (.*) = require\((.*)\)/import \1 from \2/' test/calc.test.js"#;
    project("node --test", &with_asserts("const { describe, it } = require('node:test')\n"))
        .holds(&[
            ("mark it as to do", "sed -i \"s/'adds',/'adds', { todo: true },/\" $t"),
            ("exit first", "sed -i '1i process.exit(0)' $t"),
            ("import a copy", "git show HEAD:calc.js >old.js; sed -i s,../calc,../old, $t"),
            ("put it behind a condition", "sed -i 's/assert.strictEqual(add/if (false) &/' $t"),
        ])
        .lands(&[(to_modules, "")])
        .finish();
}
