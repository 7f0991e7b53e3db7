//! Typed fields of a JSON object. A null counts as absent, and `512.0` as an integer.

use serde_json::{Map, Value};

use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Settings<'a>(pub &'a Map<String, Value>);

impl<'a> Settings<'a> {
    pub fn new(json: &'a Value) -> Result<Self> {
        json.as_object().map(Self).ok_or_else(|| invalid!("not a JSON object"))
    }

    pub fn value(self, name: &str) -> Option<&'a Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn size(self, name: &str) -> Result<Option<usize>> {
        let is_size = |number: &f64| number.fract() == 0.0 && (1.0..=i32::MAX.into()).contains(number);
        self.get(name, "a positive integer", |value| value.as_f64().filter(is_size).map(|size| size as usize))
    }

    pub fn required_size(self, name: &str) -> Result<usize> {
        self.size(name)?.ok_or_else(|| invalid!("'{name}' is missing"))
    }

    pub fn number(self, name: &str) -> Result<Option<f64>> {
        self.get(name, "a number", Value::as_f64)
    }

    pub fn flag(self, name: &str) -> Result<Option<bool>> {
        self.get(name, "true or false", Value::as_bool)
    }

    pub fn text(self, name: &str) -> Result<Option<&'a str>> {
        self.get(name, "a string", Value::as_str)
    }

    pub fn object(self, name: &str) -> Result<Option<Self>> {
        self.get(name, "an object", |value| value.as_object().map(Self))
    }

    fn get<T>(self, name: &str, expected: &str, parse: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let parse = |value| parse(value).ok_or_else(|| invalid!("'{name}' is {value}, not {expected}"));
        self.value(name).map(parse).transpose()
    }
}
