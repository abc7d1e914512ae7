//! boon's tree of errors as a list of sentences, each of which shows the value at fault.

use std::fmt;

use boon::{ErrorKind, ValidationError};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::gaps::COMPLAINT;

/// A longer value would crowd out what is wrong with it.
const LONGEST_VALUE: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// A JSON pointer, which is empty for the whole value.
    pub place: String,
    pub text: String,
}

impl Fault {
    pub(crate) fn whole(text: impl Into<String>) -> Self {
        Self { place: String::new(), text: text.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let colon = if self.place.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.place, self.text)
    }
}

pub(crate) struct Wording<'a> {
    pub schema: &'a Value,
    pub value: &'a Value,
}

impl Wording<'_> {
    pub fn faults(&self, error: &ValidationError, most: usize) -> Vec<Fault> {
        let (mut faults, mut pending) = (Vec::new(), vec![error]);
        while let Some(error) = pending.pop().filter(|_| faults.len() < most) {
            let only_groups = matches!(
                error.kind,
                ErrorKind::Group
                    | ErrorKind::Schema { .. }
                    | ErrorKind::Reference { .. }
                    | ErrorKind::AllOf
            );
            if only_groups && !error.causes.is_empty() {
                pending.extend(error.causes.iter().rev());
                continue;
            }
            let place = error.instance_location.to_string();
            let text = self.sentence(error, self.value.pointer(&place));
            faults.push(Fault { place, text });
        }
        faults
    }

    fn sentence(&self, error: &ValidationError, value: Option<&Value>) -> String {
        let shown = value.map(Value::to_string).filter(|text| text.len() <= LONGEST_VALUE);
        let it = shown.as_deref().unwrap_or("the value");
        match &error.kind {
            ErrorKind::Type { want, .. } => {
                let types = want.iter().map(|name| format!("\"{name}\"")).join(" or ");
                format!("{it} is not of type {types}")
            }
            ErrorKind::Required { want } => required(want),
            ErrorKind::Dependency { prop, missing }
            | ErrorKind::DependentRequired { prop, missing } => {
                format!("{}, as there is {prop:?}", required(missing))
            }
            ErrorKind::AdditionalProperties { got } => {
                let names = got.iter().map(|name| format!("{name:?}")).join(", ");
                format!("additional properties are not allowed: {names}")
            }
            ErrorKind::PropertyName { prop } => {
                let name = Wording { schema: self.schema, value: &Value::from(prop.as_str()) };
                let cause = error.causes.first().and_then(|cause| name.faults(cause, 1).pop());
                let cause = cause.map(|cause| format!(": {}", cause.text)).unwrap_or_default();
                format!("{prop:?} is not allowed as a name{cause}")
            }
            ErrorKind::Enum { want } => format!("{it} is not one of {}", want.iter().join(", ")),
            ErrorKind::Const { want } => format!("{want} was expected"),
            ErrorKind::Pattern { want, .. } => format!("{it} does not match \"{want}\""),
            ErrorKind::Not => {
                let schema = at_url(self.schema, error.schema_url).unwrap_or(&Value::Null);
                match (&schema[COMPLAINT], &schema["not"]) {
                    (Value::String(complaint), _) => format!("{it} {complaint}"),
                    (_, Value::Null) => format!("{it} is not allowed here"),
                    (_, not) => format!("{it} must not fit {not}"),
                }
            }
            ErrorKind::FalseSchema => format!("{it} is not allowed here"),
            ErrorKind::AnyOf => format!("{it} fits none of the schemas in \"anyOf\""),
            ErrorKind::OneOf(None) => format!("{it} fits none of the schemas in \"oneOf\""),
            ErrorKind::OneOf(_) => format!("{it} fits more than one of the schemas in \"oneOf\""),
            ErrorKind::Format { want, .. } => format!("{it} is not a valid {want:?}"),
            ErrorKind::Minimum { want, .. } => format!("{it} is less than the minimum of {want}"),
            ErrorKind::Maximum { want, .. } => format!("{it} is more than the maximum of {want}"),
            ErrorKind::ExclusiveMinimum { want, .. } => format!("{it} is not more than {want}"),
            ErrorKind::ExclusiveMaximum { want, .. } => format!("{it} is not less than {want}"),
            ErrorKind::MultipleOf { want, .. } => format!("{it} is not a multiple of {want}"),
            ErrorKind::RefCycle { .. } => "the schema refers to itself without end".into(),
            other => format!("{it}: {other}"),
        }
    }
}

fn required(names: &[&str]) -> String {
    match names {
        [name] => format!("{name:?} is a required property"),
        _ => {
            let names = names.iter().map(|name| format!("{name:?}")).join(", ");
            format!("{names} are required properties")
        }
    }
}

/// The part of `schema` that boon calls `url`.
pub(crate) fn at_url<'a>(schema: &'a Value, url: &str) -> Option<&'a Value> {
    let pointer = url.strip_prefix(crate::BASE)?.strip_prefix('#')?;
    schema.pointer(&percent_decode_str(pointer).decode_utf8().ok()?)
}
