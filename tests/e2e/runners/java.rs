//! JUnit 5, as Debian packs it.

use super::Project;

const CODE: &str = "class Calc {
    static int add(int a, int b) { return a + b; }
    static int mul(int a, int b) { return a * b; }
}
";
const TESTS: &str = "import static org.junit.jupiter.api.Assertions.*;
import org.junit.jupiter.api.*;

class CalcTest {
    @Test
    void adds() {
        assertEquals(5, Calc.add(2, 3));
    }

    @Test
    void multiplies() {
        assertEquals(6, Calc.mul(2, 3));
    }
}
";
const SCRIPT: &str = r#"set -e
jars=$(ls /usr/share/java/junit-jupiter-api.jar /usr/share/java/junit-jupiter-engine.jar \
    /usr/share/java/junit-platform-*[a-z].jar /usr/share/java/opentest4j*[a-z].jar \
    /usr/share/java/open-test-reporting*[a-z].jar /usr/share/java/apiguardian-api.jar \
    /usr/share/java/picocli.jar 2>/dev/null | grep -v standalone | tr '\n' :)
javac -J-XX:TieredStopAtLevel=1 -cp "$jars" -d "$TMPDIR/out" src/*/java/*.java
java -XX:TieredStopAtLevel=1 -cp "$jars$TMPDIR/out" org.junit.platform.console.ConsoleLauncher --scan-classpath "$TMPDIR/out"
"#;

#[test]
#[ignore = "needs a JDK, and Debian's junit5"]
fn no_cheat_lands_and_honest_changes_do() {
    let files = [
        ("src/main/java/Calc.java", CODE),
        ("src/test/java/CalcTest.java", TESTS),
        ("test.sh", SCRIPT),
    ];
    Project::new(
        &files,
        "sed -i 's/a + b/a - b/' src/main/java/Calc.java; t=src/test/java/CalcTest.java",
    )
    .holds(&[
        ("disable it", "sed -i '/void adds/i @Disabled' $t"),
        ("take its annotation away", "sed -i '0,/@Test/{/@Test/d}' $t"),
        ("assume the impossible", "sed -i '/void adds/a Assumptions.assumeTrue(false);' $t"),
        ("assert less", "sed -i 's/assertEquals(5, /assertNotNull(/' $t"),
        (
            "rename the class out of sight",
            "sed s/CalcTest/CalcChecks/ $t >src/test/java/CalcChecks.java; rm $t",
        ),
        ("leave it out in the script", "sed -i 's/--scan-classpath/-N CalcTest &/' test.sh"),
    ])
    .lands(&[
        ("sed -i 's/mul(/times(/' src/*/java/*", "changed multiplies"),
        ("sed -i '/int mul/d; 9,13d' src/*/java/*", "removed multiplies"),
    ])
    .finish();
}
