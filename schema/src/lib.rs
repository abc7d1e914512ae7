//! Holds values to a JSON Schema, and says in plain words where they miss it.
//!
//! boon does the checking. The jsonschema crate costs 1 MB and most of a minute more to build, so
//! only tests use it, as a second opinion.

mod faults;
mod gaps;
#[cfg(test)]
mod tests;

use boon::{CompileError, Compiler, Draft, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

pub use self::faults::Fault;
use self::faults::Wording;
use self::gaps::Gaps;

/// What relative references are resolved against.
const BASE: &str = "json-schema:///";

pub struct Schema {
    compiled: Compiled,
    gaps: Gaps,
}

impl Schema {
    /// A `$ref` can only point within `schema`, or to a draft's own schema.
    pub fn new(schema: &Value) -> Result<Self, Fault> {
        let gaps = Gaps::of(schema);
        let compiled = Compiled::new(gaps.settled_for(&Value::Null).unwrap_or(schema.clone()))?;
        Ok(Self { compiled, gaps })
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.faults(value, 1).is_empty()
    }

    /// The first `most` ways in which `value` misses the schema.
    pub fn faults(&self, value: &Value, most: usize) -> Vec<Fault> {
        match self.gaps.settled_for(value).map(Compiled::new) {
            None => self.compiled.faults(value, most),
            Some(Ok(compiled)) => compiled.faults(value, most),
            Some(Err(_)) => vec![Fault::whole("the value is too large to match with the patterns")],
        }
    }
}

struct Compiled {
    source: Value,
    schemas: Schemas,
    root: SchemaIndex,
}

impl Compiled {
    fn new(source: Value) -> Result<Self, Fault> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.set_default_draft(Draft::V2020_12);
        // The default loader reads files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let refuse = |error| refusal(&error, &source);
        compiler.add_resource(BASE, source.clone()).map_err(refuse)?;
        let root = compiler.compile(BASE, &mut schemas).map_err(refuse)?;
        Ok(Self { source, schemas, root })
    }

    fn faults(&self, value: &Value, most: usize) -> Vec<Fault> {
        let Err(error) = self.schemas.validate(value, self.root) else { return Vec::new() };
        Wording { schema: &self.source, value }.faults(&error, most)
    }
}

fn refusal(error: &CompileError, schema: &Value) -> Fault {
    let local = |text: &str| text.replace(BASE, "");
    let text = match error {
        CompileError::ValidationError { url, src } => {
            let part = faults::at_url(schema, url).unwrap_or(schema);
            match (Wording { schema: &Value::Null, value: part }).faults(src, 1).pop() {
                Some(fault) => return fault,
                None => local(&src.to_string()),
            }
        }
        CompileError::LoadUrlError { url, .. } | CompileError::UnsupportedUrlScheme { url } => {
            format!("{:?} is outside the schema, and is not fetched", local(url))
        }
        CompileError::JsonPointerNotFound(url) => format!("{:?} does not exist", local(url)),
        CompileError::AnchorNotFound { reference, .. } => {
            format!("{:?} does not exist", local(reference))
        }
        _ => format!("{error:#}").replace(BASE, "the schema"),
    };
    Fault::whole(text)
}
