use serde_json::{Value, json};

use crate::Schema;

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";
const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";

fn said(schema: &Value, value: &Value) -> String {
    let faults = Schema::new(schema).unwrap().faults(value, 5);
    Vec::from_iter(faults.iter().map(ToString::to_string)).join("; ")
}

#[test]
fn verdicts_are_those_of_the_jsonschema_crate() {
    let mut schemas = vec![
        json!(true),
        json!(false),
        json!(3),
        json!({"type": "text"}),
        json!({"type": "integer", "minimum": 1, "multipleOf": 0.01}),
        json!({"multipleOf": 0.01}),
        json!({"multipleOf": 0.1}),
        json!({"enum": [1, "ab", null]}),
        json!({"enum": []}),
        json!({"required": true}),
        json!({"format": "email"}),
        json!({"format": "no-such-format", "nullable": true, "x-ui": {"pattern": "*.rs"}}),
        json!({"$schema": DRAFT_7, "format": "email"}),
        json!({"$schema": DRAFT_7, "items": [{"type": "string"}], "additionalItems": false}),
        json!({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": true}),
        json!({"$schema": "http://json-schema.org/draft-07/schema", "type": "object"}),
        json!({"$schema": "https://json-schema.org/draft-07/schema#", "type": "object"}),
        json!({"$schema": "http://json-schema.org/schema#", "type": "object"}),
        json!({"$schema": "https://json-schema.org/draft/2019-09/schema", "type": "object"}),
        json!({"$schema": "https://json-schema.org/draft/2020-12/schema#", "type": "object"}),
        json!({"$id": "Thing", "properties": {"a": {"$ref": "Thing"}}, "type": "object"}),
        json!({"$id": "urn:thing", "$ref": "#/$defs/a", "$defs": {"a": {"type": "string"}}}),
        json!({"$id": "A thing", "type": "object"}),
        json!({"$ref": "#/$defs/missing"}),
        json!({"$defs": {"unused": {"$ref": "#/$defs/missing"}}}),
        json!({"$ref": "#/components/a", "components": {"a": {"pattern": "^(?!b)"}}}),
        json!({"items": {"$ref": DRAFT_7}}),
        json!({"multipleOf": 0.0}),
        json!({"$schema": DRAFT_4, "items": {"multipleOf": 0.3}}),
        json!({"items": {"$ref": "#"}, "type": ["array", "string"]}),
        json!({"const": {"pattern": "(?!a)"}}),
        json!({"properties": {"enum": {"pattern": "^(?!b)"}, "pattern": {"type": "string"}}}),
        json!({"patternProperties": {"^(?!b)": {"type": "string"}, "^(?=a)": {"maxLength": 1}}}),
    ];
    for name in ["Page[Item]", "List<Item>", "two words", "Größe", "a|b", "a%20b"] {
        let defs = json!({name: {"type": "string"}, "a b": {"type": "array"}});
        schemas.push(json!({"$ref": format!("#/$defs/{name}"), "$defs": defs}));
    }
    for pattern in [
        r"^\w+$",
        r"^\d",
        r"^[\w-.]+$",
        r"^[^]*$",
        r"^[[a]",
        r"^\p{L}+$",
        r"^\/?\u0061",
        r"\a",
        "^a{,2}",
        "(",
        r"^(.)\1",
        r"(?<!a)b$",
        r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z.]+$",
    ] {
        schemas.extend([
            json!({"pattern": pattern}),
            json!({"$schema": DRAFT_4, "items": {"pattern": pattern, "allOf": [{"minLength": 2}]}}),
            json!({"not": {"pattern": pattern}}),
            json!({"propertyNames": {"pattern": pattern}}),
            json!({"patternProperties": {pattern: true}, "additionalProperties": false}),
            json!({"patternProperties": {pattern: true}, "unevaluatedProperties": false}),
        ]);
    }
    let mut values = vec![json!(null), json!(1), json!(1.0), json!(0.3), json!(19.99), json!({})];
    for text in ["", "a", "aa", "ab", "b", "é", "٣", "a.b@c.de", "a..b@c.de", "[a|\n"] {
        values.extend([json!(text), json!([text, "aa"]), json!({text: 1}), json!({"enum": text})]);
    }
    values.extend([json!({"pattern": "(?!a)"}), json!({"a": "long"}), json!({"a": {"a": 1}})]);

    values.extend([json!([1, 1.0, 0]), json!([0.9, -0.6]), json!(1_070_468.14), json!(1e-9)]);

    let mut differences = Vec::new();
    for schema in &schemas {
        match (Schema::new(schema), jsonschema::options().offline().build(schema)) {
            (Ok(ours), Ok(theirs)) => {
                let differs = |value: &&Value| ours.accepts(value) != theirs.is_valid(value);
                differences.extend(values.iter().find(differs).map(|it| format!("{schema}: {it}")));
            }
            (Err(_), Err(_)) => {}
            (ours, _) => differences.push(format!("{schema}: {:?}", ours.err())),
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_fault_names_its_place_its_value_and_the_rule() {
    let inner =
        |schema| json!({"properties": {"a b": {"$ref": "#/$defs/it"}}, "$defs": {"it": schema}});
    for (schema, value, expected) in [
        (json!({"type": "integer"}), json!("one"), r#""one" is not of type "integer""#),
        (json!({"type": "null"}), json!("x".repeat(300)), r#"the value is not of type "null""#),
        (json!({"required": ["a", "b"]}), json!({}), r#""a", "b" are required properties"#),
        (json!({"enum": [1, [2]]}), json!(3), "3 is not one of 1, [2]"),
        (json!({"minimum": 1}), json!(0), "0 is less than the minimum of 1"),
        (json!({"minLength": 2}), json!("a"), r#""a": length must be >=2, but got 1"#),
        (json!({"pattern": "^a"}), json!("b"), r#""b" does not match "^a""#),
        (json!({"pattern": "^(?!b)"}), json!("b"), r#""b" does not match "^(?!b)""#),
        (json!({"not": {"const": 1}}), json!(1), r#"1 must not fit {"const":1}"#),
        (
            json!({"additionalProperties": false}),
            json!({"z": 1}),
            r#"additional properties are not allowed: "z""#,
        ),
        (json!({"multipleOf": 0.01}), json!(0.015), "0.015 is not a multiple of 0.01"),
    ] {
        assert_eq!(said(&inner(schema), &json!({"a b": value})), format!("/a b: {expected}"));
    }
    assert_eq!(
        said(&json!({"propertyNames": {"pattern": "^(?!z)"}}), &json!({"z": 1})),
        r#""z" is not allowed as a name: "z" does not match "^(?!z)""#
    );
}

#[test]
fn a_multiple_of_a_fraction_is_one_in_decimals() {
    let cents = Schema::new(&json!({"items": {"multipleOf": 0.01}})).unwrap();
    let amounts = Value::from_iter((0..1000).map(|thousandths| f64::from(thousandths) / 1000.0));
    let places = cents.faults(&amounts, 1000).into_iter().map(|fault| fault.place);
    assert!(places.eq((0..1000).filter(|at| at % 10 != 0).map(|at| format!("/{at}"))));
}

#[test]
fn faults_are_limited() {
    let schema = Schema::new(&json!({"items": {"type": "string"}})).unwrap();
    assert_eq!(schema.faults(&json!(vec![0; 100]), 5).len(), 5);
}

#[test]
fn a_refused_schema_says_why() {
    let manifest = concat!("file://", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (schema, expected) in [
        (json!({"items": {"minimum": "1"}}), r#"/items/minimum: "1" is not of type "number""#),
        (json!({"pattern": "("}), r#"/pattern: "(" is not a valid "regex""#),
        (json!({"$ref": "#/$defs/a"}), r##""#/$defs/a" does not exist"##),
        (json!({"$ref": "other.json"}), r#""other.json" is outside the schema"#),
        (json!({"$ref": manifest}), "is outside the schema"),
    ] {
        let said = Schema::new(&schema).err().unwrap().to_string();
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn a_schema_that_only_refers_to_itself_ends() {
    let said = said(&json!({"$ref": "#", "unevaluatedProperties": false}), &json!({}));
    assert_eq!(said, "the schema refers to itself without end");
}
