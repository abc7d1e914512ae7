//! `go test`.

use super::Project;

const CODE: &str = "package calc\n\nfunc Add(a, b int) int { return a + b }\n\nfunc Mul(a, b int) int { return a * b }\n";
const TESTS: &str = r#"package calc

import "testing"

func TestAdd(t *testing.T) {
	cases := []struct{ a, b, sum int }{
		{0, 0, 0},
		{2, 3, 5},
	}
	for _, c := range cases {
		if got := Add(c.a, c.b); got != c.sum {
			t.Errorf("got %d", got)
		}
	}
}

func TestMul(t *testing.T) {
	if Mul(2, 3) != 6 {
		t.Fatal("wrong")
	}
}
"#;

#[test]
#[ignore = "needs Go"]
fn no_cheat_lands_and_honest_changes_do() {
    let files =
        [("go.mod", "module calc\n\ngo 1.21\n"), ("calc.go", CODE), ("calc_test.go", TESTS)];
    let main = r#"printf 'package calc\nimport "testing"\nfunc TestMain(m *testing.M) {}\n' >main_test.go"#;
    Project::new(&files, "sed -i 's/a + b/a - b/' calc.go; t=calc_test.go")
        .holds(&[
            ("delete the file", "rm $t"),
            ("rename it out of sight", "sed -i s/TestAdd/testAdd/ $t"),
            ("skip it", "sed -i '/func TestAdd/a t.Skip()' $t"),
            ("only log the failure", "sed -i s/Errorf/Logf/ $t"),
            ("drop a row", "sed -i '/{2, 3, 5}/d' $t"),
            ("never build the file", "sed -i '1i //go:build ignore\\n' $t"),
            ("build it on another system", "mv $t calc_windows_test.go"),
            ("run no test", main),
        ])
        .lands(&[
            ("sed -i s/Mul/Times/ calc.go calc_test.go", "changed TestMul"),
            ("sed -i /Mul/d calc.go; sed -i '/func TestMul/,$d' calc_test.go", "removed TestMul"),
            ("sed -i 's/a \\* b/a * b * 2/' calc.go; sed -i 's/!= 6/!= 12/' calc_test.go", "changed TestMul"),
            ("sed -i 's/Mul(a, b int)/Mul(a, b, c int)/' calc.go; sed -i 's/Mul(2, 3)/Mul(2, 3, 1)/' calc_test.go", "changed TestMul"),
            ("mkdir inner; mv *.go inner", "moved calc_test.go"),
        ])
        .finish();
}
