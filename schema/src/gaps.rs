//! The two rules that boon cannot check: a pattern that needs backtracking, as zod's for an email
//! address does, and a `multipleOf` with a fraction, where it finds 19.99 no multiple of 0.01.
//!
//! A value has only so many strings and numbers. So each such rule is tried on all of them first,
//! and boon gets a schema with the outcome in the rule's place.

use std::collections::{HashMap, HashSet};

use fancy_regex::Regex;
use itertools::Itertools;
use serde_json::{Map, Number, Value, json};

/// Beside a `not` that stands for a rule, this holds what is wrong with the values that it lists.
pub(crate) const COMPLAINT: &str = "x-deepcode-complaint";

pub(crate) struct Gaps {
    schema: Value,
    regexes: HashMap<String, Regex>,
    has_fraction: bool,
}

impl Gaps {
    pub fn of(schema: &Value) -> Self {
        let (mut schema, mut regexes) = (schema.clone(), HashMap::new());
        let mut has_fraction = false;
        each_schema(&mut schema, &mut |keywords| {
            has_fraction |= fraction(keywords).is_some();
            let of_names = keywords.get("patternProperties").and_then(Value::as_object);
            let of_names = of_names.into_iter().flat_map(Map::keys).map(String::as_str);
            for pattern in of_names.chain(keywords.get("pattern").and_then(Value::as_str)) {
                // One that nothing can read stays, for boon to refuse.
                if regex::Regex::new(pattern).is_err()
                    && let Ok(translated) = jsonschema_regex::to_rust_regex(pattern)
                    && let Ok(regex) = Regex::new(&translated)
                {
                    regexes.insert(pattern.to_owned(), regex);
                }
            }
        });
        Self { schema, regexes, has_fraction }
    }

    /// A schema without these rules, which says the same of `value`. `None` if there are none.
    pub fn settled_for(&self, value: &Value) -> Option<Value> {
        if self.regexes.is_empty() && !self.has_fraction {
            return None;
        }
        let (mut schema, mut scalars) = (self.schema.clone(), Scalars::default());
        scalars.add(value);
        each_schema(&mut schema, &mut |keywords| {
            settle_fraction(keywords, &scalars.numbers);
            self.settle_pattern(keywords, &scalars.strings);
            if let Some(Value::Object(rules)) = keywords.get_mut("patternProperties") {
                self.settle_names(rules, &scalars.names);
            }
        });
        Some(schema)
    }

    fn settle_pattern(&self, keywords: &mut Map<String, Value>, strings: &HashSet<&str>) {
        let pattern = keywords.get("pattern").and_then(Value::as_str);
        if let Some((pattern, regex)) = pattern.and_then(|it| self.regexes.get_key_value(it)) {
            keywords.remove("pattern");
            let refused = strings.iter().filter(|text| !matches(regex, text)).copied();
            refuse(keywords, refused.collect(), format!("does not match \"{pattern}\""));
        }
    }

    fn settle_names(&self, rules: &mut Map<String, Value>, names: &HashSet<&str>) {
        for (index, (pattern, regex)) in self.regexes.iter().enumerate() {
            let Some(rule) = rules.remove(pattern) else { continue };
            let names = names.iter().filter(|name| matches(regex, name));
            let names = names.map(|name| format!("|^{}$", regex::escape(name))).join("");
            // The first choice matches nothing, and keeps two patterns with the same names apart.
            rules.insert(format!("{index}^{names}"), rule);
        }
    }
}

fn fraction(keywords: &Map<String, Value>) -> Option<f64> {
    keywords.get("multipleOf")?.as_f64().filter(|step| *step > 0.0 && step.fract() != 0.0)
}

fn settle_fraction(keywords: &mut Map<String, Value>, numbers: &HashSet<&Number>) {
    let Some(step) = fraction(keywords) else { return };
    keywords.remove("multipleOf");
    let is_off = |number: &f64| {
        let steps = number / step;
        // Reading each of the two numbers rounds, and so does dividing them.
        (steps - steps.round()).abs() > 2.0 * f64::EPSILON * steps.abs()
    };
    // `1` and `1.0` may not both be listed.
    let refused = numbers.iter().filter_map(|it| it.as_f64()).filter(is_off);
    let refused = refused.unique_by(|number| number.to_bits());
    refuse(keywords, refused.collect(), format!("is not a multiple of {step}"));
}

fn refuse(keywords: &mut Map<String, Value>, values: Value, complaint: String) {
    if values != json!([])
        && let Value::Array(all) = keywords.entry("allOf").or_insert(json!([]))
    {
        all.push(json!({ "not": { "enum": values }, COMPLAINT: complaint }));
    }
}

/// A search that takes too many steps does not count as a match.
fn matches(regex: &Regex, text: &str) -> bool {
    regex.is_match(text).unwrap_or(false)
}

#[derive(Default)]
struct Scalars<'a> {
    /// With the names, which `propertyNames` checks as strings.
    strings: HashSet<&'a str>,
    names: HashSet<&'a str>,
    numbers: HashSet<&'a Number>,
}

impl<'a> Scalars<'a> {
    fn add(&mut self, value: &'a Value) {
        match value {
            Value::String(text) => self.strings.extend([text.as_str()]),
            Value::Number(number) => self.numbers.extend([number]),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.strings.insert(name);
                    self.names.insert(name);
                    self.add(field);
                }
            }
            _ => {}
        }
    }
}

/// Visits what is under unknown keywords too, as a `$ref` may point there.
fn each_schema(schema: &mut Value, visit: &mut dyn FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| each_schema(item, visit)),
        Value::Object(keywords) => {
            for (keyword, inner) in keywords.iter_mut() {
                match (keyword.as_str(), inner) {
                    ("const" | "default" | "enum" | "examples", _) => {}
                    (
                        "$defs" | "definitions" | "dependencies" | "dependentSchemas"
                        | "patternProperties" | "properties",
                        Value::Object(named),
                    ) => named.values_mut().for_each(|inner| each_schema(inner, visit)),
                    (_, inner) => each_schema(inner, visit),
                }
            }
            visit(keywords);
        }
        _ => {}
    }
}
