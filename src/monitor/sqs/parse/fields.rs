//! Reads the fields of a JSON object, bounded and with errors that name the field.

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::Unreadable;
use crate::model::is_instance_id;
use crate::monitor::{LONGEST_WORD, clip};

/// In bytes.
const LONGEST_ARN: usize = 512;

/// In characters, as Auto Scaling counts them.
const LONGEST_NAME: usize = 255;

#[derive(Clone, Copy)]
pub struct Fields<'a>(&'a Map<String, Value>);

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value) -> Option<Self> {
        value.as_object().map(Self)
    }

    pub fn has(self, field: &str) -> bool {
        self.get(field).is_some()
    }

    pub fn object(self, field: &'static str) -> Result<Self, Unreadable> {
        self.get(field).and_then(Self::of).ok_or(expected(field, "an object"))
    }

    /// Empty if the field is absent.
    pub fn objects(self, field: &'static str) -> Result<Vec<Self>, Unreadable> {
        let Some(value) = self.get(field) else { return Ok(Vec::new()) };
        let objects = value.as_array().and_then(|list| list.iter().map(Self::of).collect());
        objects.ok_or(expected(field, "a list of objects"))
    }

    /// Empty if the field is absent.
    pub fn text(self, field: &'static str) -> Result<&'a str, Unreadable> {
        self.get(field).map_or(Some(""), Value::as_str).ok_or(expected(field, "text"))
    }

    pub fn word(self, field: &'static str) -> Result<&'a str, Unreadable> {
        self.text(field).map(|text| clip(text, LONGEST_WORD))
    }

    pub fn arn(self, field: &'static str) -> Result<&'a str, Unreadable> {
        self.text(field).map(|text| clip(text, LONGEST_ARN))
    }

    /// Text that goes back to AWS, and so cannot be cut short.
    pub fn name(self, field: &'static str) -> Result<&'a str, Unreadable> {
        let name = self.text(field)?;
        let fits = (1..=LONGEST_NAME).contains(&name.chars().count());
        fits.then_some(name).ok_or(expected(field, "1 to 255 characters"))
    }

    pub fn instance(self, field: &'static str) -> Result<&'a str, Unreadable> {
        let id = self.text(field)?;
        is_instance_id(id).then_some(id).ok_or(expected(field, "an instance id"))
    }

    pub fn time(self, field: &'static str) -> Result<Timestamp, Unreadable> {
        self.word(field)?.parse().map_err(|_| expected(field, "an RFC 3339 time"))
    }

    fn get(self, field: &str) -> Option<&'a Value> {
        self.0.get(field).filter(|value| !value.is_null())
    }
}

fn expected(field: &'static str, expected: &'static str) -> Unreadable {
    Unreadable::Field { field, expected }
}
