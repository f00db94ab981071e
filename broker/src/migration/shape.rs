//! Gives names to MessagePack fields that were stored by position.

use rmpv::Value;

/// A value that is nil, as an absent option is, stays nil whatever its shape.
pub enum Shape {
    /// Holds no record.
    Plain,
    /// Its fields' names, in order. Those at the end may be missing.
    Record(&'static [(&'static str, Shape)]),
    Tuple(&'static [Shape]),
    List(&'static Shape),
    /// The variants that hold a record. The others stay as they are.
    Enum(&'static [(&'static str, Shape)]),
    /// Has become the one field of a record.
    Field(&'static str, &'static Shape),
    /// Has become a list of one, or of none if it is nil.
    Listed(&'static Shape),
}

impl Shape {
    /// `None` if the bytes do not have this shape.
    pub fn convert(&self, mut bytes: &[u8]) -> Option<Vec<u8>> {
        let mut converted = Vec::with_capacity(2 * bytes.len());
        let value = self.name(rmpv::decode::read_value(&mut bytes).ok()?)?;
        rmpv::encode::write_value(&mut converted, &value).ok()?;
        Some(converted)
    }

    fn name(&self, value: Value) -> Option<Value> {
        Some(match (self, value) {
            (Self::Listed(_), Value::Nil) => Value::Array(Vec::new()),
            (Self::Listed(shape), value) => Value::Array(vec![shape.name(value)?]),
            (Self::Field(name, shape), value) => Value::Map(vec![((*name).into(), shape.name(value)?)]),
            (Self::Plain, value) | (_, value @ Value::Nil) | (Self::Enum(_), value @ Value::String(_)) => value,
            (Self::Record(fields), Value::Array(values)) if values.len() <= fields.len() => {
                let named =
                    fields.iter().zip(values).map(|((name, shape), value)| Some(((*name).into(), shape.name(value)?)));
                Value::Map(named.collect::<Option<_>>()?)
            }
            (Self::Tuple(shapes), Value::Array(values)) if values.len() == shapes.len() => {
                Value::Array(shapes.iter().zip(values).map(|(shape, value)| shape.name(value)).collect::<Option<_>>()?)
            }
            (Self::List(shape), Value::Array(values)) => {
                Value::Array(values.into_iter().map(|value| shape.name(value)).collect::<Option<_>>()?)
            }
            (Self::Enum(variants), Value::Map(mut entries)) => {
                let (variant, value) = entries.pop()?;
                let shape = variants.iter().find(|(name, _)| variant.as_str() == Some(name));
                Value::Map(vec![(variant, shape.map_or(&Self::Plain, |(_, shape)| shape).name(value)?)])
            }
            _ => return None,
        })
    }
}
