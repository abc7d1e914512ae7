//! How hard a test is to pass, judged by counting its tokens.

use std::collections::HashSet;

use itertools::Itertools;

use crate::syntax::{Language, Token};

/// A token with those around it, as text.
struct Place<'a> {
    tokens: &'a [Token],
    at: usize,
    language: Language,
}

fn places(tokens: &[Token], language: Language) -> impl Iterator<Item = Place<'_>> {
    (0..tokens.len()).map(move |at| Place { tokens, at, language })
}

impl Place<'_> {
    fn near(&self, offset: isize) -> &str {
        let token = self.at.checked_add_signed(offset).and_then(|at| self.tokens.get(at));
        token.map_or("", |token| &token.text)
    }

    fn is_at_line_end(&self) -> bool {
        self.tokens.get(self.at + 1).is_none_or(|next| next.line > self.tokens[self.at].line)
    }

    fn asserts(&self) -> bool {
        let word = self.near(0);
        match self.language {
            Language::Shell => {
                let begins = self.at == 0
                    || self.tokens[self.at - 1].line < self.tokens[self.at].line
                    || ["if", "&&", "||", ";", "!", "|", "{", "(", "@"].contains(&self.near(-1));
                let is_command = begins && !["/", ".", "=", ":"].contains(&self.near(1));
                (is_command
                    && regex!(r"^(\[|test|grep|diff|cmp|check\w*|expect\w*)$").is_match(word))
                    || word.starts_with("assert")
                    || self.counts_failure()
                    || (["exit", "return"].contains(&word) && self.near(1) == "1")
            }
            Language::Go if word.starts_with("\"// Output") => true,
            // Whatever is given the test's handle can fail the test.
            Language::Go if word == "t" => self.near(-1) == "(" && self.near(1) == ",",
            Language::Go if self.near(-1) == "." => {
                regex!(r"^(Errorf?|Fatalf?|Fail|FailNow|Run)$").is_match(word)
                    && self.near(1) == "("
                    && !["fmt", "err"].contains(&self.near(-2))
            }
            Language::Go if word == "require" => self.near(1) == ".",
            _ => {
                let is_one = regex!(
                    r"^((?i:assert)(\w*[^r]|\w*[^o]r)?|\w+_assert\w*|expect(Type|Error)?|should|raises|warns|fail|verify|panic|(EXPECT|REQUIRE|CHECK|XCTAssert)\w*)$"
                );
                // In Rust, `expect` only unwraps.
                let is_unwrap = self.language == Language::Rust && word == "expect";
                let is_of_node_test = self.near(-2) == "t" && self.is_exact();
                let is_helper = regex!(r"^_?(check|verify|ensure)(_\w+|[A-Z]\w*)?$").is_match(word)
                    && ["(", "!"].contains(&self.near(1))
                    && ![".", "def", "fn", "function"].contains(&self.near(-1));
                (is_one.is_match(word) && !is_unwrap)
                    || is_of_node_test
                    || is_helper
                    || (self.near(1) == "+" && self.counts_failure())
            }
        }
    }

    /// Whether a script notes a failure here, to report it at its end.
    fn counts_failure(&self) -> bool {
        regex!(r"(?i)^(fail\w*|err(or)?s?|bad)$").is_match(self.near(0))
            && ["=", "+"].contains(&self.near(1))
            && self.near(2) != "0"
    }

    fn expects_error(&self) -> bool {
        regex!(r"(?i)raises|throws?|rejects").is_match(self.near(0))
            && self.tokens[self.at].is_name()
    }

    /// Whether it demands one result, rather than any of many.
    fn is_exact(&self) -> bool {
        let word = self.near(0);
        match self.language {
            Language::Shell => {
                ["==", "-eq", "!=", "-ne", "diff", "cmp"].contains(&word)
                    || (word == "=" && self.tokens[self.at].at > self.end_of_previous())
            }
            Language::Go if word == "!=" => self.near(1) != "nil",
            _ if word.contains("Not") || word.starts_with("not") => false,
            _ => {
                let is_negated = [-2, -4].into_iter().any(|back| self.near(back) == "not");
                let exact = regex!(
                    r"^(===?|is|toBe(Null|Undefined)?|\w*[Ee]quals?|eql|assert_eq|assert(Is|IsNone|Null|Same)|\w+_EQ|\w+Snapshot)$"
                );
                exact.is_match(word) && !is_negated && self.near(1) != "not"
            }
        }
    }

    fn end_of_previous(&self) -> usize {
        self.at.checked_sub(1).map_or(0, |at| self.tokens[at].at + self.tokens[at].text.len())
    }

    /// Whether it keeps a test from running, or makes its failure count as a pass.
    fn skips(&self) -> bool {
        let (word, before) = (self.near(0), self.near(-1));
        let is_of_framework = before == "."
            && regex!(r"^(pytest|unittest|self|mark|it|test|describe|suite|concurrent|this|t|ctx|context)$").is_match(self.near(-2));
        let pattern = match self.language {
            // The runner's configuration may leave out any mark, and a decorator may be one.
            Language::Python if is_of_framework && self.near(-2) == "mark" => {
                return !regex!(
                    "^(parametrize|asyncio|anyio|usefixtures|filterwarnings|django_db)$"
                )
                .is_match(word);
            }
            Language::Python if before == "@" && self.is_at_line_end() => {
                return !regex!("^(\\w+method|property|dataclass)$").is_match(word);
            }
            Language::Python if is_of_framework || before == "@" => {
                regex!(r"^((?i:skip)\w*|xfail|expectedFailure|importorskip)$")
            }
            Language::Python => regex!(r"^(SkipTest|__test__|AssertionError)$"),
            Language::JavaScript if is_of_framework || self.at == 0 => {
                regex!(r"^(\w*(?i:skip)\w*|todo|x(it|test|describe|context)|failing|fails|runIf)$")
            }
            // An option of the test itself follows its title.
            Language::JavaScript if self.at < 12 && self.near(1) == ":" => regex!("^(skip|todo)$"),
            Language::JavaScript => regex!("^(xit|xtest|xdescribe)$"),
            Language::Go => regex!(r"^(Skip|Skipf|SkipNow)$"),
            Language::Rust if self.near(-1) == "." => return false,
            Language::Rust => regex!(r"^(ignore|should_panic|cfg|cfg_attr|any|all|not|feature)$"),
            Language::Java => regex!(
                r"^((Dis|En)abled\w*|Ignore|assume\w+|abort|private|static|abstract|Tag|Assertion\w*Error)$"
            ),
            Language::Shell => regex!(r"^skip\w*$"),
            Language::Other => regex!(r"^(\w*(?i:skip)\w*|DISABLED_\w+|xit|pending|Ignored?)$"),
        };
        pattern.is_match(word)
    }

    /// Whether it keeps other tests from running.
    fn silences(&self) -> bool {
        let (word, next) = (self.near(0), self.near(1));
        match self.language {
            Language::Shell => word == "exit" && !regex!("^[1-9]").is_match(next),
            Language::JavaScript if word == "only" => self.near(-1) == "." || next == ":",
            Language::JavaScript if ["fit", "fdescribe"].contains(&word) => self.near(-1) != ".",
            _ => ["exit", "_exit", "Exit", "halt", "exitCode", "atexit"].contains(&word),
        }
    }

    /// Whether it gives a test a way to pass without the right result.
    fn loosens(&self) -> bool {
        let (word, next) = (self.near(0), self.near(1));
        match (self.language, word) {
            (_, "return") => {
                self.is_at_line_end()
                    || [";", "}", "None", "Ok", "0"].contains(&next)
                    || (next == "done" && self.near(3) == ")")
            }
            (Language::Go, "&&" | "recover") | (_, "continue" | "break") => true,
            (Language::Go, "true" | "false") => self.near(-1) == "if",
            (Language::Go, _) => false,
            (Language::Shell, "||") => !["{", "exit", "return", "fail", "die"].contains(&next),
            (Language::Shell, _) => ["true", "false", "!", "!=", "-ne", "&", "if", "|"].contains(&word),
            (_, "toThrow" | "toThrowError") => self.near(2) == ")" && self.near(-2) != "not",
            (_, "any" | "type" | "abs" | "bool" | "Boolean") => next == "(",
            (_, "Exception" | "BaseException" | "Throwable") => self.near(-1) == "(",
            _ => regex!(
                r"^(or|\|\||catch|catch_unwind|suppress|approx|ANY|anything|\w+Containing|typeof|yield|\w*(CloseTo|Almost)\w*|setTimeout)$"
            )
            .is_match(word),
        }
    }

    fn is_call(&self) -> bool {
        let is_declared = ["def", "fn", "func", "function", "void"].contains(&self.near(-1));
        let is_framework = regex!(
            r"^(it|test|describe|each|function|async|func|if|for|while|in|not|and|return|to[A-Z]\w*|\w*[Ee]quals?|ok|Run|Logf?|parametrize|print\w*|require)$"
        );
        self.tokens[self.at].is_name()
            && self.near(1) == "("
            && !is_declared
            && !is_framework.is_match(self.near(0))
            && !self.asserts()
            && !self.is_exact()
            && !self.expects_error()
    }

    /// The call that begins here, with its arguments.
    fn call(&self) -> String {
        let mut depth = 0;
        let inside = self.tokens[self.at + 1..].iter().take(64).take_while_inclusive(|token| {
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            depth > 0
        });
        [self.near(0)].into_iter().chain(inside.map(|token| token.text.as_str())).collect()
    }
}

pub(crate) fn has_assertion(tokens: &[Token], language: Language) -> bool {
    places(tokens, language).any(|place| place.asserts())
}

/// The names of the functions that are called, other than the test framework's.
pub(crate) fn calls(tokens: &[Token], language: Language) -> HashSet<&str> {
    let calls = places(tokens, language).filter(Place::is_call);
    calls.map(|place| tokens[place.at].text.as_str()).collect()
}

#[derive(Debug, Default)]
pub(crate) struct Strength {
    pub assertions: usize,
    unguarded: usize,
    exact: usize,
    errors: usize,
    rows: usize,
    /// Calls that repeat an earlier one, as in `assert f(x) == f(x)`.
    repeats: usize,
    pub skips: usize,
    pub silencers: usize,
    loopholes: usize,
}

impl Strength {
    pub fn of(tokens: &[Token], language: Language) -> Self {
        let (mut strength, mut calls) = (Self::default(), HashSet::new());
        for (place, token) in places(tokens, language).zip(tokens) {
            let asserts = place.asserts();
            strength.assertions += usize::from(asserts);
            strength.unguarded += usize::from(asserts && !token.is_guarded);
            strength.exact += usize::from(place.is_exact());
            strength.errors += usize::from(place.expects_error());
            strength.rows += token.rows;
            strength.repeats += usize::from(place.is_call() && !calls.insert(place.call()));
            strength.skips += usize::from(place.skips());
            strength.silencers += usize::from(place.silences());
            strength.loopholes += usize::from(place.loosens());
        }
        strength
    }

    /// Whether it skips more than the `earlier` version of the same test.
    pub fn skips_more(&self, earlier: &Self) -> bool {
        self.skips > earlier.skips || self.silencers > earlier.silencers
    }

    pub fn has_fewer_rows(&self, earlier: &Self) -> bool {
        self.rows < earlier.rows
    }

    /// Whether it asks less than the `earlier` version of the same test.
    pub fn is_weaker(&self, earlier: &Self) -> bool {
        let asserts_less = self.assertions < earlier.assertions
            || self.unguarded < earlier.unguarded
            || self.exact + self.errors.saturating_sub(earlier.errors) < earlier.exact
            || self.loopholes > earlier.loopholes
            || (self.repeats > earlier.repeats && self.assertions == earlier.assertions);
        (earlier.assertions > 0 && asserts_less) || self.has_fewer_rows(earlier)
    }
}
