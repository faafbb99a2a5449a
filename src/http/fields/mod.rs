//! Reading a JSON object field by field, with errors that name the field and the cure.
//!
//! Values stay as slices of the request until they are asked for, so users' JSON is never parsed
//! into a tree.

mod field;
mod shape;

pub use self::field::Field;
pub(super) use self::field::{LONGEST_NAME, choices};
pub(crate) use self::shape::fields;
pub use self::shape::{Fields, Shape};
pub(super) use self::shape::{no_fields, unknown, well_formed};

pub type Parsed<T> = Result<T, super::ApiError>;
